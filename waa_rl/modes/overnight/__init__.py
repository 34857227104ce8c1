"""`mode=overnight`: the other modes one after another, each in a folder of its own, within the user's hours."""

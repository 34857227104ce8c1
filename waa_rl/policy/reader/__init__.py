"""`policy.dialect=words`: the model writes the text that it aims at, and a reader finds that text on the screen."""

"""A trained agent in other programs: the user's own, and Windows Agent Arena's runner."""

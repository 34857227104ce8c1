"""A desktop's lasting state: reading it, and comparing two states.

A state is a flat mapping from a path to a file or folder. A file is a flat mapping from a key to text, where a key is
a cell, a paragraph, a setting or the like. A Windows guest runs this package too, so it needs Python 3.9 and the
standard library only.
"""

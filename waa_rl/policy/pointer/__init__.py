"""`policy.dialect=names`: the model names what it clicks, and a small head finds that name on the screen."""

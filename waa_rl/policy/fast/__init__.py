"""The tuned path, for the model families that we know. It gives the results of their stock forward pass."""

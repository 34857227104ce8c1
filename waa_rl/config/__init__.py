"""The settings as dataclasses, and the checks that need no model and no machine."""

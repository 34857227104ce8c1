"""Finds the tasks of an application: it tries the widgets, and turns each lasting change into templates."""

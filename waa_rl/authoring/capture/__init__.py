"""Turns a task that was done once into a template."""

"""Demonstrations: reading them, and dealing their turns into batches."""

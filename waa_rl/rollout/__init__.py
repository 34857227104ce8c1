"""Playing episodes with any agent: one at a time, in groups, and as the stream that a trainer takes. No torch."""

"""Making tasks, and proving their rewards. It needs no torch."""

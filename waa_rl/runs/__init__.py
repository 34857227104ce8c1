"""What a run stores, apart from the code that runs it."""

"""Where a job runs: in a sweep, on a scheduler, over SSH or on a rented machine."""

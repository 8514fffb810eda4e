"""What is done with a job or a run: check, compare, tune, shrink and report."""

"""What is in the data, what happened in a run, and whether joint training helped."""

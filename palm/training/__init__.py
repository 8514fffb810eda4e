"""Tasks, the order of their updates, the one loop, and the run folder."""

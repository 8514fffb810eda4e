"""A row, and the same row once it is tokenised."""

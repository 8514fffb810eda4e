"""A stretch of a passage that answers a question."""

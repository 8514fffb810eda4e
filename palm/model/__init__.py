"""One backbone with named heads, its state, and its folder on disk."""

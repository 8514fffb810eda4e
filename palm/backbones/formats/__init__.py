"""Weights on disk, in each format that palm reads."""

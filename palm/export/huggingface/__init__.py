"""Folders that transformers or sentence-transformers load, written with neither."""

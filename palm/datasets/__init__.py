"""Encoded rows with their labels: packing, caching and mixing them. No Paddle."""

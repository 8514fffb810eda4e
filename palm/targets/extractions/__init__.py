"""Spans that may overlap, and relations between them."""

"""Measurements of palm beside its peers. Each is run as `python -m benchmarks.NAME`."""

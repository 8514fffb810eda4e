"""Compiling, caching and launching the loops. Nothing here knows what they compute."""

"""Older stored formats, upgraded to today's as they are loaded. No other room knows a version."""

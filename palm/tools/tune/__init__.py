"""Searching a job's settings with Optuna, judged on dev."""

"""The one place that turns configuration into objects, so that a job is also plain Python."""

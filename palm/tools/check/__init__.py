"""What `palm check` finds in a job's data."""

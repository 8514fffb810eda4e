"""From data files to a job."""

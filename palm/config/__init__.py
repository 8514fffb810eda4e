"""From a YAML file to a validated job, with all its mistakes at once. No Paddle."""

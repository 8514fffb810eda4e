"""The YAML jobs of `Controller`."""

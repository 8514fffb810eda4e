"""What the annotations of words share: offsets, tagging schemes and scorers."""

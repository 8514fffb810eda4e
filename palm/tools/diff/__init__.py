"""`palm diff`: two models' answers to the same rows."""

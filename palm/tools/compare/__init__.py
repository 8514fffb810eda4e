"""Joint training against each head alone."""

"""Where jobs look for a `paradigm` of their own, after the working folder."""

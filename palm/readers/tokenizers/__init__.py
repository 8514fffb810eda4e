"""Text to token ids, from the files of any supported model."""

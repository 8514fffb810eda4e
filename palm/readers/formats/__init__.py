"""Data files to rows, whatever their format, encoding and dialect."""

from palm.readers.formats.reading import detect_format, read_rows

__all__ = ["detect_format", "read_rows"]

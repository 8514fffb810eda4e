"""From data files to the arrays that a backbone reads. Nothing here needs Paddle."""

READERS = {"text": "palm.readers.reader:Reader"}

"""The encoders that palm suggests: in a drafted job, and when a head has learned nothing."""

from collections.abc import Iterable

ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
LARGER_ENGLISH = "sentence-transformers/all-mpnet-base-v2"
ENGLISH_PAIRS = "cross-encoder/ms-marco-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# The small one was trained for sentence vectors, and is slow to learn tags.
MULTILINGUAL_WORDS = "google-bert/bert-base-multilingual-cased"


def looks_english(texts: Iterable[str]) -> bool:
    """Whether hardly any letter is outside ASCII."""
    text = "".join(texts)
    return sum(not c.isascii() for c in text if c.isalpha()) <= 0.01 * len(text)

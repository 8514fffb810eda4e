"""Exact match and F1 of answers: SQuAD's, with each Chinese or Japanese character as a word."""

import re
import string
import unicodedata
from collections import Counter
from functools import lru_cache

_UNSPACED = re.compile(
    "([\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af])"
)
_WIDE = re.compile("[\u3001-\u303f\uff01-\uff65]")
_ARTICLES = re.compile(r"\b(a|an|the)\b")
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


# Cached, because a bootstrap scores the same rows thousands of times.
@lru_cache(maxsize=1 << 15)
def overlap(golds: tuple[str, ...], guess: str) -> tuple[bool, float]:
    """Exact match and F1 against the closest gold. With no golds, the right answer is empty."""
    given = _words(guess)
    wanted = [words for words in map(_words, golds) if words] or [[]]
    return given in wanted, max(_f1(words, given) for words in wanted)


def _words(text: str) -> list[str]:
    text = text.lower().translate(_NO_PUNCTUATION)
    # Only here is other punctuation dropped, so that English scores equal the official script's.
    if _UNSPACED.search(text) or _WIDE.search(text):
        text = "".join(c for c in text if not unicodedata.category(c).startswith("P"))
    return _UNSPACED.sub(r" \1 ", _ARTICLES.sub(" ", text)).split()


def _f1(wanted: list[str], given: list[str]) -> float:
    if not wanted or not given:
        return float(wanted == given)
    return 2 * (Counter(wanted) & Counter(given)).total() / (len(wanted) + len(given))

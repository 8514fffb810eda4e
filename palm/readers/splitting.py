"""Finding the words of a string, and where each one stands."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

Offsets = list[tuple[int, int]]

UNITS = ("words", "parts", "characters")
"""What may get a tag, from the coarsest to the finest."""

# Han, kana and their punctuation: scripts written without spaces. Korean has spaces.
_UNSPACED = (
    "\u2e80-\u2fdf\u3001-\u312f\u31f0-\u31ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\ufe30-\ufe4f"
    "\uff01-\uff0f\uff1a-\uff20\uff3b-\uff40\uff5b-\uff9f\U00020000-\U000323af"
)
_MARKS = "\u3099\u309a\ufe00-\ufe0f\U000e0100-\U000e01ef"
_RUN = re.compile(f"[{_UNSPACED}][{_MARKS}]*|[^\\s{_UNSPACED}]+")
WORD_PATTERN = (
    f"[{_UNSPACED}][{_MARKS}]*|(\\p{{P}})\\1*"
    f"|[^\\s\\p{{P}}{_UNSPACED}](?:[^\\s{_UNSPACED}]*[^\\s\\p{{P}}{_UNSPACED}])?"
)
"""What `split_words` finds, for the expressions of the tokenizers library."""
GAP_PATTERN = (
    f"(?<=\\S)\\s+|\\s+(?=\\S)|(?<=\\S)(?=[{_UNSPACED}])(?![{_MARKS}])"
    f"|(?<=[{_UNSPACED}])(?![{_MARKS}])(?=\\S)"
)
"""Likewise, the spaces beside words, and the edges of characters that are words by themselves."""
_UNSPACED_START = re.compile(f"[{_UNSPACED}]")
# Thai, Lao, Tibetan, Burmese, Khmer and Hangul, where one run of letters holds several words.
_RUN_ON = re.compile("[\u0e00-\u109f\u1100-\u11ff\u1780-\u17ff\u3130-\u318f\uac00-\ud7ff]")
_SPACED = re.compile(r"\S+")
_REPEATS = re.compile(r"(.)\1*", re.DOTALL)


def split_words(text: str, count: int | None = None) -> Offsets:
    """Split at whitespace, around each Chinese or Japanese character, and off outer punctuation.

    `count` is how many words the row's tags expect. A split at whitespace alone, or into
    characters, is taken if it gives that many.
    """
    if count:
        spaced = split_spaces(text)
        if len(spaced) == count:
            return spaced
        if len(text) == count:
            return [(index, index + 1) for index in range(count)]
        if sum(end - start for start, end in spaced) == count:
            return [(index, index + 1) for start, end in spaced for index in range(start, end)]
    words = []
    for match in _RUN.finditer(text):
        if match[0].isalnum():  # Most are, and each tagger of a model splits the text anew.
            words.append(match.span())
        else:
            words += _peeled(text, *match.span())
    return words


def split_spaces(text: str) -> Offsets:
    return [match.span() for match in _SPACED.finditer(text)]


def split_units(text: str, unit: str) -> Offsets:
    """Words, their parts or their characters. A combining mark stays with its letter.

    A part is a run of letters, a run of digits, or any other character, Thai and Hangul included.
    """
    words = split_words(text)
    if unit == "words":
        return words
    offsets = []
    for start, end in words:
        kind = _kind(text[start])
        for at in range(start + 1, end):
            if unicodedata.category(text[at])[0] != "M":
                before, kind = kind, _kind(text[at])
                if unit == "characters" or kind is None or kind != before:
                    offsets.append((start, at))
                    start = at
        offsets.append((start, end))
    return offsets


def runs_on(text: str) -> bool:
    """Whether a text has a script, such as Thai or Hangul, where entities end inside words."""
    return _RUN_ON.search(text) is not None


def _kind(character: str) -> str | None:
    """What characters of one part have in common; None for one that is a part by itself."""
    if character.isdigit():
        return "digit"
    return "letter" if character.isalpha() and not runs_on(character) else None


def joined_offsets(words: Sequence[str]) -> Offsets:
    """Where each word stands once they are joined by spaces."""
    offsets, start = [], 0
    for word in words:
        end = start + len(word)
        offsets.append((start, end))
        start = end + 1
    return offsets


def count_tags(label: Any) -> int | None:
    """How many tags a cell gives word by word; None if it holds none, or spans of characters."""
    if isinstance(label, str):
        return None if label.lstrip().startswith(("[{", "[[")) else len(label.split()) or None
    if isinstance(label, list | tuple) and label and isinstance(label[0], str | int):
        return len(label)
    return None


def _peeled(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """A run's core and the marks around it. A repeated mark, as in "...", is one word."""
    first, last = start, end
    while first < last and _is_punctuation(text[first]):
        first += 1
    while first < last and _is_punctuation(text[last - 1]):
        last -= 1
    if start < first:
        yield from (match.span() for match in _REPEATS.finditer(text, start, first))
    if first < last:
        yield first, last
    if last < end:
        yield from (match.span() for match in _REPEATS.finditer(text, last, end))


def _is_punctuation(character: str) -> bool:
    return unicodedata.category(character)[0] == "P"


def is_unspaced(word: str) -> bool:
    """Whether a word is in a script, such as Chinese, that is written without spaces."""
    return _UNSPACED_START.match(word) is not None

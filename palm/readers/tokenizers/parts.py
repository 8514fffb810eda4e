"""Tokenising a long text in parts, as the library takes hundreds of bytes for each character."""

import re
from collections.abc import Iterator

from tokenizers import Encoding, Tokenizer

PART_CHARACTERS = 1 << 14
_CONTEXT = 200
_MAY_END_A_WORD = re.compile(r"(?<=\S)\W")


def encode_in_parts(backend: Tokenizer, text: str) -> Iterator[tuple[int, Encoding]]:
    """Each part's start and its tokens. End to end, they are the whole text's."""
    start, end = 0, 0
    while found := _MAY_END_A_WORD.search(text, end + PART_CHARACTERS):
        end = found.start()
        if _is_seam(backend, text[max(start, end - _CONTEXT) : end], text[end : end + _CONTEXT]):
            yield start, backend.encode(text[start:end], add_special_tokens=False)
            start = end
    yield start, backend.encode(text[start:], add_special_tokens=False)


def _is_seam(backend: Tokenizer, before: str, after: str) -> bool:
    """Whether the tokenizer itself ends a word here, and reads each side alone as it does both."""
    left, right, both = (
        backend.encode(text, add_special_tokens=False) for text in (before, after, before + after)
    )
    return (
        bool(left.ids and right.ids)
        and left.ids + right.ids == both.ids
        and both.word_ids[len(left) - 1] != both.word_ids[len(left)]
    )

"""Near-duplicates: texts that differ only in case, spacing, punctuation or Unicode form."""

import hashlib
import unicodedata
from collections.abc import Sequence

from palm.data.row import Row
from palm.readers.reader import Reader


class _Significant(dict[int, int | None]):
    """A table for `str.translate` that keeps letters, their marks, digits and emoji."""

    def __missing__(self, code: int) -> int | None:
        category = unicodedata.category(chr(code))
        self[code] = code if category[0] in "LMN" or category == "So" else None
        return self[code]


_SIGNIFICANT = _Significant()


def text_key(text: str | Sequence[str]) -> str:
    """What a text, or a list of words, has in common with its near-duplicates."""
    whole = text if isinstance(text, str) else " ".join(map(str, text))
    folded = unicodedata.normalize("NFKC", whole).casefold()
    # A text of punctuation alone, such as ":)", has nothing else to be told by.
    return folded.translate(_SIGNIFICANT) or "".join(folded.split())


def row_texts(row: Row, reader: Reader) -> list[str]:
    """The row's text, and its second one if the reader takes two."""
    values = (row.value(column) for column in (reader.text or "text", reader.text_pair) if column)
    return [" ".join(map(str, v)) if isinstance(v, list) else str(v) for v in values]


def row_key(row: Row, reader: Reader) -> bytes:
    """A digest that rows share if their texts are near-duplicates, however long those are."""
    keys = "\n".join(map(text_key, row_texts(row, reader)))
    return hashlib.blake2b(keys.encode(errors="surrogatepass"), digest_size=16).digest()

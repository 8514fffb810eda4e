"""A table with a word on each row, and a column that says which sentence it is in."""

import re
from collections.abc import Iterator, Sequence

from palm.data.row import Row, fold
from palm.readers.formats.options import Options
from palm.readers.formats.shape import Shape, like

_SENTENCE = re.compile(r"(sent(ence)?|doc(ument)?)_?(id|idx|index|no|num(ber)?|#)?")
_WORD = re.compile(r"(word|token)s?")


def _columns(row: Row) -> tuple[str, str]:
    """Those of the sentence and of the word, or empty names."""
    by_kind = sorted(row, key=lambda column: fold(column).startswith("doc"))
    sentence, word = (
        next((column for column in by_kind if pattern.fullmatch(fold(column))), "")
        for pattern in (_SENTENCE, _WORD)
    )
    return sentence, word


def _fits(row: Row, options: Options) -> bool:
    sentence, word = _columns(row)
    return bool(sentence and word) and isinstance(row[word], str) and " " not in row[word].strip()


def _likely(rows: Sequence[Row]) -> bool:
    names = {str(row.get(_columns(rows[0])[0])) for row in rows}
    return len(names) <= len(rows) / 2 and all(len(name.split()) < 3 for name in names)


def _convert(rows: Iterator[Row], options: Options) -> Iterator[Row]:
    held = [next(rows)]
    column = _columns(held[0])[0]
    for row in rows:
        # Some files name a sentence only beside its first word.
        if row.get(column) not in (None, "", held[0][column]):
            yield _sentence(held, column)
            held = []
        held.append(row)
    yield _sentence(held, column)


def _sentence(words: list[Row], column: str) -> Row:
    lists = {name: [word.get(name) for word in words] for name in words[0]}
    return like(words[0], {**lists, column: words[0][column]})


def _heads(rows: Sequence[Row]) -> set[str]:
    return set(rows[0]) - set(_columns(rows[0]))


SHAPE = Shape(_fits, _convert, _likely, _heads)

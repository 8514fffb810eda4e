"""A wrong answer as a report shows it, and the texts that are quoted with it."""

from typing import NamedTuple

from palm.data.example import Example
from palm.readers.reader import Reader

CONTEXT = 100
"""Characters shown on each side of a mistake in a long text."""

LabelPair = tuple[str | None, str | None]
"""A gold label and the predicted one. None stands for a miss or for a false alarm."""


class Mistake(NamedTuple):
    size: float
    texts: list[str]
    gold: list[str]
    predicted: list[str]


def texts_of(example: Example, reader: Reader) -> list[str]:
    first = cell_of(example, reader.text) or [example.text]
    return [*first, *cell_of(example, reader.text_pair)]


def cell_of(example: Example, column: str | None) -> list[str]:
    """A column's text in a list, which is empty if the row lacks the column."""
    value = example.row.value(column) if column else None
    if value is None:
        return []
    return [" ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)]


def around(text: str, start: int, after: int = 3 * CONTEXT) -> str:
    first = max(0, start - CONTEXT)
    return "…" * bool(first) + text[first : start + after]


def passages(text: str, spans: list[tuple[int, int]]) -> list[str]:
    """Each span with its surroundings. Spans that lie close together share a passage."""
    first, last = min(spans)[0], max(end for _, end in spans)
    parts = [(first, last)] if last - first <= 2 * CONTEXT else sorted(spans)
    return [around(text, start, after=end - start + 2 * CONTEXT) for start, end in parts]

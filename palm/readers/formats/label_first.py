"""Lines of plain text whose first word is the label."""

import re
from collections.abc import Iterator, Sequence

from palm.data.row import Row
from palm.readers.formats.options import Options
from palm.readers.formats.shape import Shape, like

_LINE = re.compile(r"\s*(\S*)\s*(.*)", re.DOTALL)
_LABEL = re.compile(r"[-+]?\d{1,3}|[A-Z][A-Z\d]+|\w+([:_/]\w+)+|pos(itive)?|neg(ative)?|neutral")


def _split(row: Row) -> tuple[str, ...]:
    match = _LINE.fullmatch(str(row["text"]))
    return match.groups() if match else ()


def _fits(row: Row, options: Options) -> bool:
    """A text to predict must not lose its first word, so a model has to know that as a label."""
    return list(row) == ["text"] and (options.labels is None or _split(row)[0] in options.labels)


def _likely(rows: Sequence[Row]) -> bool:
    labels = [_split(row)[0] for row in rows]
    like_labels = sum(bool(_LABEL.fullmatch(label)) for label in labels)
    return 1 < len(set(labels)) <= len(rows) / 2 and like_labels >= 0.9 * len(rows)


def _convert(rows: Iterator[Row], options: Options) -> Iterator[Row]:
    for row in rows:
        label, text = _split(row)
        if options.labels is not None:
            row.note("rows whose first word was read as the label (see --reader shape)")
        yield like(row, {"label": label, "text": text})


SHAPE = Shape(_fits, _convert, _likely)

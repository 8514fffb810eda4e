"""Plain text, a row a line, whose first word may be its label."""

import re
from collections.abc import Iterator, Sequence

from palm.data.row import Row, Source
from palm.errors import PalmError
from palm.readers.formats.options import Options
from palm.readers.formats.shape import Shape, like
from palm.readers.formats.stream import Lines, Text

_LINE = re.compile(r"\s*(\S*)\s*(.*)", re.DOTALL)
_LABEL = re.compile(r"[-+]?\d{1,3}|[A-Z][A-Z\d]+|\w+([:_/]\w+)+|pos(itive)?|neg(ative)?|neutral")


def read_plain(text: Text, source: Source, options: Options) -> Iterator[Row]:
    name, *others = options.columns or ["text"]
    if others:
        raise PalmError(
            f"{source.name} is plain text, a row a line, but `reader.columns` names "
            f"{1 + len(others)} columns. If it is a table, set `reader.delimiter`."
        )
    lines = Lines(text, source)
    for line in lines:
        if line.strip() or options.keep_blank:
            yield Row({name: line}, source, lines.number)
        else:
            source.note("blank rows skipped", lines.number)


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


LABEL_FIRST = Shape(_fits, _convert, _likely)

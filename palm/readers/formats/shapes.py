"""The shapes by name, and the steps from a file's own rows to ordinary ones."""

from collections.abc import Iterator, Sequence
from itertools import chain

from palm.data.row import Row
from palm.errors import PalmError, suggest
from palm.readers.formats import (
    doccano,
    huggingface,
    jira,
    label_studio,
    plain,
    prodigy,
    spacy,
    word_rows,
)
from palm.readers.formats.marks import read_marks
from palm.readers.formats.options import Options
from palm.readers.formats.shape import Shape

AS_WRITTEN = "as-written"
SHAPES = {
    "label-studio": label_studio.FULL,
    "label-studio-min": label_studio.SHORT,
    "prodigy": prodigy.SHAPE,
    "spacy": spacy.SHAPE,
    "doccano-jsonl": doccano.JSON,
    "jira": jira.SHAPE,
    "doccano": doccano.CSV,
    "word-per-row": word_rows.SHAPE,
    "label-first": plain.LABEL_FIRST,
    "huggingface": huggingface.SHAPE,
    AS_WRITTEN: Shape(lambda *_: True, lambda rows, _: rows, likely=lambda _: False),
}


def reshape(rows: Iterator[Row], options: Options) -> Iterator[Row]:
    if (first := next(rows, None)) is None:
        return rows
    rows = chain([first], rows)
    name = options.shape
    if name is not None and name not in SHAPES:
        raise PalmError(f"`reader.shape` is {name!r}. {suggest(name, SHAPES, noun='shapes')}")
    if name and not SHAPES[name].fits(first, options):
        if options.labels is None:
            first.note(f"not in the shape {name}, so `reader.shape` has no effect")
        name = None
    if name := name or _evident(first, options):
        rows = SHAPES[name].convert(rows, options)
    if options.marks:
        rows = read_marks(rows, options)
    return _with_single_labels(rows, options.single) if options.single else rows


def guess_shape(rows: Sequence[Row]) -> str | None:
    """The shape that these rows, read as they were written, seem to have."""
    options = Options()
    fitting = ((name, shape) for name, shape in SHAPES.items() if shape.fits(rows[0], options))
    return next((name for name, shape in fitting if not shape.likely or shape.likely(rows)), None)


def _evident(first: Row, options: Options) -> str | None:
    return next((n for n, s in SHAPES.items() if not s.likely and s.fits(first, options)), None)


def _with_single_labels(rows: Iterator[Row], columns: Sequence[str]) -> Iterator[Row]:
    """Tools write a list of choices even where only one can be made."""
    for row in rows:
        for column in map(row.column, columns):
            if column and isinstance(labels := row[column], list) and len(labels) < 2:
                row[column] = labels[0] if labels else None
                if not labels:
                    row.note(f"rows with no choice in {column!r}, taken as not annotated")
        yield row

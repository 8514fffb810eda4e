"""spaCy's `cats`, a score for each label. Its `[text, annotations]` pairs are rows as they are."""

from collections.abc import Iterator

from palm.data.row import Row
from palm.readers.formats.list_cells import read_literal
from palm.readers.formats.options import Options
from palm.readers.formats.shape import Shape


def _convert(rows: Iterator[Row], options: Options) -> Iterator[Row]:
    for row in rows:
        if isinstance(cats := read_literal(row.get("cats")), dict):
            cats = {name: score for name, score in cats.items() if score is not None}
            if not all(isinstance(score, int | float) for score in cats.values()):
                raise row.error("`cats` must give each label a number, such as 1.0 or 0.0.")
            if not set(cats.values()) <= {0, 1}:
                row.note("rows with `cats` between 0 and 1, which count from 0.5 up")
            row.coverage = "whole"
            row["cats"] = [name for name, score in cats.items() if score >= 0.5] if cats else None
        yield row


SHAPE = Shape(lambda row, _: isinstance(read_literal(row.get("cats")), dict), _convert)

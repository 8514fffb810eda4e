"""Jira's CSV, which gives a field one column for each of its values, all under the same name."""

from collections.abc import Iterator

from palm.data.row import Row
from palm.readers.formats.options import Options
from palm.readers.formats.shape import Shape, like
from palm.readers.formats.tables import REPEATED_NAME


def _fits(row: Row, options: Options) -> bool:
    return row.column("Issue key") is not None and any(map(REPEATED_NAME.fullmatch, row))


def _gather(rows: Iterator[Row], options: Options) -> Iterator[Row]:
    """A field with no value stays blank, as Jira does not tell "none" from "not filled in"."""
    for row in rows:
        fields = like(row, {})
        for name, cell in row.items():
            if not (repeated := REPEATED_NAME.fullmatch(name)):
                fields[name] = cell
            elif cell:
                fields[repeated[1]] = [*fields.get(repeated[1], ()), cell]
            else:
                fields.setdefault(repeated[1], "")
        yield fields


SHAPE = Shape(_fits, _gather)

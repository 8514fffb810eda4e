"""A 0 or 1 for each label, in columns or in one list, as the list of those that apply."""

from collections.abc import Iterator, Sequence
from typing import Any

from palm.data.row import Row
from palm.readers.formats.list_cells import read_list
from palm.readers.formats.options import Options

COLUMN = "labels"
"""Where the labels of several columns go."""
TICKS = ("x", "✓", "✔", "√", "yes", "y")
"""What people put in a spreadsheet's cell where a label applies."""
_WORDS = dict.fromkeys(("true", *TICKS), "1") | dict.fromkeys(("false", "no", "n"), "0")


def as_mark(value: Any) -> bool | None:
    text = str(value).strip().lower()
    try:
        return {0.0: False, 1.0: True}.get(float(_WORDS.get(text, text).replace(",0", ".0")))
    except ValueError:
        return None


def read_marks(rows: Iterator[Row], options: Options) -> Iterator[Row]:
    names = options.marks or ()
    for row in rows:
        if present := [name for name in names if row.column(name)]:
            if absent := [name for name in names if name not in present]:
                raise row.missing(absent[0], "reader.marks")
            row[COLUMN] = _marked([row.value(name) for name in names], names, row)
        elif lists := dict(_lists(row, len(names))):
            row.update({column: _marked(marks, names, row) for column, marks in lists.items()})
        elif options.labels is None:
            row.note(f"rows with neither the columns of `reader.marks` nor {len(names)} marks")
        yield row


def _lists(row: Row, length: int) -> Iterator[tuple[str, list[Any]]]:
    for column, cell in row.items():
        marks = read_list(cell) if isinstance(cell, str) else cell
        if isinstance(marks, list) and len(marks) == length and None not in map(as_mark, marks):
            yield column, marks


def _marked(values: Sequence[Any], names: Sequence[str], row: Row) -> list[str] | str | None:
    values = [value.strip() if isinstance(value, str) else value for value in values]
    if all(value in (None, "") for value in values):
        return ""  # Like a blank cell, it may or may not say that no label applies.
    row.coverage = "whole"
    if all(value in (None, "", -1, "-1", "-1.0") for value in values):
        row.note("rows whose marks are -1, taken as not annotated")
        return None
    for name, value in zip(names, values, strict=True):
        if value in (None, ""):
            row.note("empty marks, taken as 0")
        elif as_mark(value) is None:
            raise row.error(f"{name!r} must be 0 or 1, not {str(value)[:40]!r}. Fix the cell.")
    return [name for name, value in zip(names, values, strict=True) if as_mark(value)]

"""Quotes in a table: cutting a quoted row into cells, and telling quoting from punctuation."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice, tee
from typing import NamedTuple

from palm.readers.formats.options import MAX_ROW

csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW))
# Noncharacters stand in for what `csv` takes as a line's end: a carriage return inside a text,
# and the delimiter of a table with one column.
_RETURN, _NO_DELIMITER = "\ufffe", "\uffff"


class Record(NamedTuple):
    cells: list[str]
    lines: int


def split_quoted(line: str, following: Iterator[str], delimiter: str) -> Record | None:
    """The row that starts with `line`, or None if its quotes break the rules of CSV."""
    lines, again, last = tee(chain([line], following), 3)
    record = _parse(lines, delimiter)
    if delimiter == " " or (record and not any(re.match(' +"', cell) for cell in record.cells)):
        return record
    # People leave spaces around the quotes.
    after = re.compile(rf'" +(?={re.escape(delimiter)}|\Z)')
    tidy = (after.sub('"', one) for one in last)
    return _parse(again, delimiter, True) or _parse(tidy, delimiter, True) or record


def _parse(lines: Iterator[str], delimiter: str, skipinitialspace: bool = False) -> Record | None:
    reader = csv.reader(
        (line.replace("\r", _RETURN) + "\n" for line in lines),
        delimiter=delimiter.replace("\n", _NO_DELIMITER),
        skipinitialspace=skipinitialspace,
        strict=True,
    )
    try:
        return Record([cell.replace(_RETURN, "\r") for cell in next(reader)], reader.line_num)
    except csv.Error:
        return None


def swallows_rows(lines: Sequence[str], delimiter: str, width: int) -> bool:
    """Whether the lines of one quoted row are each a whole row, between two stray quotes."""
    filled = [line for line in lines if line.strip()]
    whole = all(line.count(delimiter) == width - 1 for line in filled)
    ends_in_break = lines[-1].startswith(f'"{delimiter}')
    return width > 1 and len(filled) > 1 and whole and not ends_in_break


def uses_quoting(lines: Sequence[str], delimiter: str, width: int) -> bool | None:
    """Whether a program quoted these lines' cells; None if they read as well either way.

    A program quotes every cell that holds a quote and never leaves one open; people do neither.
    """
    needed = stray = 0
    wrapped: list[str] = []
    bare_commas = False
    bare_columns: set[int] = set()
    wrapped_columns: set[int] = set()
    index = 0
    while index < len(lines):
        following = (lines[later] for later in range(index + 1, len(lines)))
        record = split_quoted(lines[index], islice(following, 1000), delimiter)
        if record is None or swallows_rows(lines[index : index + record.lines], delimiter, width):
            stray, index = stray + 1, index + 1
            continue
        written = "\n".join(lines[index : index + record.lines])
        index += record.lines
        for column, cell in enumerate(record.cells):
            if cell and '"{}"'.format(cell.replace('"', '""')) in written:
                wrapped.append(cell)
                wrapped_columns.add(column)
                needed += '"' in cell or "\n" in cell or delimiter in cell
            elif cell:
                bare_columns.add(column)
                stray += '"' in cell
                bare_commas |= "," in cell
    if needed or stray:
        return needed > stray
    # Some programs quote whole columns; Excel quotes just the cells with a comma.
    whole_columns = len(wrapped) > 1 and not wrapped_columns & bare_columns
    like_excel = not bare_commas and all("," in cell for cell in wrapped)
    return True if whole_columns or like_excel else None

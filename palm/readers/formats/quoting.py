"""Quotes in a table: cutting a quoted row into cells, and telling quoting from punctuation."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from typing import NamedTuple

_INSIDE = re.compile(r'[^"]*(?:""[^"]*)*')


class Record(NamedTuple):
    cells: list[str]
    quoted: list[bool]
    lines: int


@cache
def _patterns(delimiter: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    spaces = "" if delimiter == " " else " *"
    return re.compile(f'{spaces}"'), re.compile(rf'"{spaces}(?={re.escape(delimiter)}|\Z)')


def split_quoted(line: str, following: Iterator[str], delimiter: str) -> Record | None:
    """The row that starts with `line`, or None if its quotes break the rules of CSV."""
    opening, closing = _patterns(delimiter)
    cells, quoted, lines, at = [], [], 1, 0
    while at <= len(line):
        opened = opening.match(line, at)
        if opened:
            parts, at = [], opened.end()
            while (end := _end_of_quoted(line, at)) == len(line):
                parts.append(line[at:])
                if (more := next(following, None)) is None:
                    return None
                line, at, lines = more, 0, lines + 1
            if not (closed := closing.match(line, end)):
                return None
            cells.append("\n".join([*parts, line[at:end]]).replace('""', '"'))
            end = closed.end()
        else:
            end = line.find(delimiter, at)
            end = len(line) if end < 0 else end
            cells.append(line[at:end])
        quoted.append(bool(opened))
        at = end + 1
    return Record(cells, quoted, lines)


def _end_of_quoted(line: str, at: int) -> int:
    inside = _INSIDE.match(line, at)
    return inside.end() if inside else at


def swallows_rows(lines: Sequence[str], delimiter: str, width: int) -> bool:
    """Whether the lines of one quoted row are each a whole row, between two stray quotes."""
    filled = [line for line in lines if line.strip()]
    whole = all(line.count(delimiter) == width - 1 for line in filled)
    return width > 1 and len(filled) > 1 and whole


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
        index += record.lines
        for column, (cell, quoted) in enumerate(zip(record.cells, record.quoted, strict=True)):
            if quoted:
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

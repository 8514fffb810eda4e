"""A table's delimiter, header and decimal mark, judged by its first lines."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from palm.data.row import fold
from palm.readers.formats.options import COLUMNS_COMMENT, Options
from palm.readers.formats.quoting import split_quoted, swallows_rows

_DELIMITERS = "\t,;|"
_HEADER_WITHIN = 30
# Words with a tag each, a number, or the end of a sentence, which that of "Ref. No." is not.
_NO_NAME = re.compile(r"\x02|^[-\d.,]+$|[!。！]$|(\w{4}|\W|\s\w+\s\w+)\.$")
_DECIMALS = {
    ",": re.compile(r"[-+]?(0,\d+|\d+,(\d{1,2}|\d{4,})|\d{1,3}([. \xa0\u202f]\d{3})+,\d+)"),
    ".": re.compile(r"[-+]?(0\.\d+|\d+\.(\d{1,2}|\d{4,})|\d{1,3}(,\d{3})+\.\d+)"),
}


class Entry(NamedTuple):
    line: int
    cells: list[str]

    @property
    def width(self) -> int:
        """The number of cells up to the last that is filled."""
        return max(index for index, cell in enumerate(self.cells, 1) if cell.strip())

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)

    @property
    def is_comment(self) -> bool:
        return self.filled == 1 and self.cells[0].startswith(("#", "sep="))


@dataclass
class Layout:
    """The first lines of a file, as one delimiter divides them."""

    lines: Sequence[str]
    delimiter: str
    options: Options

    @cached_property
    def entries(self) -> list[Entry]:
        """The rows that are not blank."""
        entries, index = list[Entry](), 0
        while index < len(self.lines):
            line = self.lines[index]
            cells, taken = line.split(self.delimiter), 1
            if '"' in line and self.options.quoting is not False:
                record = split_quoted(line, iter(self.lines[index + 1 :]), self.delimiter)
                if record and not swallows_rows(
                    self.lines[index : index + record.lines], self.delimiter, len(cells)
                ):
                    cells, taken = record.cells, record.lines
            if cells[0].startswith("#") and len(cells) > 1 and all(e.is_comment for e in entries):
                cells[0] = self._uncommented(cells[0])
            if "".join(cells).strip():
                entries.append(Entry(index + 1, cells))
            index += taken
        return entries

    def _uncommented(self, cell: str) -> str:
        """A header may be written as a comment: `# text,label` or `# columns: text,label`."""
        if declared := COLUMNS_COMMENT.match(cell):
            return cell[declared.end() :]
        is_name = self.options.names_among([name := cell[1:].strip()])
        return name if is_name and fold(cell) not in self.options.wanted else cell

    @cached_property
    def width(self) -> int:
        widths = Counter(entry.width for entry in self.entries if not entry.is_comment)
        return max(widths, key=lambda width: (widths[width], width), default=1)

    @cached_property
    def header(self) -> Entry | None:
        """The row that names the columns, if any does: titles and comments may stand above."""
        if self.options.header_line:
            return next((e for e in self.entries if e.line == self.options.header_line), None)
        top = [entry for entry in self.entries[:_HEADER_WITHIN] if not entry.is_comment]
        full = next((e for e in top if e.filled >= max(self.width - 1, min(self.width, 2))), None)
        for entry in top:
            names = self.options.names_among(entry.cells)
            if not names or (entry.width == 1 and self.width > 1):
                continue
            wanted = not self.options.wanted.isdisjoint(map(fold, entry.cells))
            # Further down, one usual name is as likely to be a label.
            if full is None or entry.line <= full.line or names > 1 or wanted:
                return entry
        return full

    @property
    def body(self) -> list[Entry]:
        start = self.header.line if self.header and not self.options.columns else 0
        return [entry for entry in self.entries if entry.line > start]

    @property
    def is_named(self) -> bool:
        """Whether the header has a name that is known."""
        return self.header is not None and self.options.names_among(self.header.cells) > 0

    @property
    def is_regular(self) -> bool:
        """Whether nearly all rows have the same two or more cells."""
        if self.header is None:
            return False
        width = len(self.options.columns or self.header.cells)
        rows = [entry for entry in self.entries if entry.line >= self.header.line]
        # A spreadsheet saves empty columns at the right, which `columns` need not name.
        padded = len(self.header.cells) if self.header.width <= width else width
        fitting = sum(len(entry.cells) in (width, max(width, padded)) for entry in rows)
        return width > 1 and fitting >= 0.9 * len(rows)

    @property
    def header_is_data(self) -> bool:
        """Whether the would-be header has numbers, sentences, or values that recur below it."""
        if self.header is None or self.options.header_line:
            return False
        names = self.options.names_among(self.header.cells)
        if names > 1 or not self.options.wanted.isdisjoint(map(fold, self.header.cells)):
            return False
        below = [entry.cells for entry in self.body if entry.cells != self.header.cells]
        for column, cell in enumerate(self.header.cells):
            if cell.strip() and any(cells[column : column + 1] == [cell] for cells in below):
                return True
            if not names and (len(cell.split()) > 4 or _NO_NAME.search(cell)):
                return True
        return False

    @property
    def decimal(self) -> str | None:
        """The decimal mark, if some numbers can have only one and none only the other."""
        cells = {cell.strip() for entry in self.body for cell in entry.cells if len(cell) < 40}
        marks = [mark for mark, number in _DECIMALS.items() if any(map(number.fullmatch, cells))]
        return marks[0] if len(marks) == 1 else None


def find_layout(lines: Sequence[str], options: Options, usual: str) -> Layout:
    """The most convincing way to divide these lines; `usual` is the format's own delimiter."""
    declared = re.fullmatch(r'"?sep=(.)"?\W*', lines[0]) if lines else None
    if delimiter := options.delimiter or (declared and declared[1]):
        return Layout(lines, delimiter, options)
    present = [mark for mark in _DELIMITERS if mark != usual and any(mark in one for one in lines)]
    layouts = [Layout(lines, mark, options) for mark in (usual, *present)]

    def conviction(layout: Layout) -> tuple[bool, bool]:
        header = layout.header
        named = header is not None and header.width > 1 and layout.is_named
        return named and not layout.header_is_data, layout.is_regular

    best = max(layouts, key=conviction)
    # Under a lone name, commas belong to the text, however evenly they fall.
    whole = Layout(lines, "\n", options)
    lone_name = whole.is_named and not conviction(best)[0] and not options.columns
    if lone_name or len(options.columns or ()) == 1:
        return whole
    return best

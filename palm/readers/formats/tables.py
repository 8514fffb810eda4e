"""TSV and CSV."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from palm.data.row import Row, Source, fold
from palm.errors import PalmError
from palm.files.formulas import unescape_formulas
from palm.readers.formats.layout import Layout, find_layout
from palm.readers.formats.list_cells import unpack_lists
from palm.readers.formats.options import TEXT_NAMES, Options
from palm.readers.formats.quoting import split_quoted, swallows_rows, uses_quoting
from palm.readers.formats.stream import Lines, Text

WORD_SEPARATOR = "\x02"
REPEATED_NAME = re.compile(r"(.*) \(\d+ of \d+\)", re.DOTALL)
"""What each of several columns with one name is called."""
_QUOTING_SAMPLE = 5000
_TOTALS = frozenset(("Total", "TOTAL", "Total:", "Grand Total", "Sum", "合计", "总计"))


class NoHeader(PalmError):
    """A table whose first row is data."""

    line: int
    width: int
    delimiter: str


def read_tsv(text: Text, source: Source, options: Options) -> Iterator[Row]:
    return _read_table(text, source, options, "tsv")


def read_csv(text: Text, source: Source, options: Options) -> Iterator[Row]:
    return _read_table(text, source, options, "csv")


def _read_table(text: Text, source: Source, options: Options, format: str) -> Iterator[Row]:
    layout = find_layout(text.sample(), options, "\t" if format == "tsv" else ",")
    source.decimal = source.decimal or layout.decimal
    names, header_line = _names(layout, source, options)
    lines = Lines(text, source)
    for line in islice(lines, max(0, header_line - 1)):
        if line.strip(f" {layout.delimiter}"):
            source.note("lines above the header skipped", lines.number)
    splitter = _Splitter(lines, source, layout, len(names), format)
    header = splitter.split(next(iter(lines))) if header_line else None
    # Where palm's own output escapes what looks like a formula, it quotes the header too.
    escaped = header_line > 0 and text.sample()[header_line - 1].startswith('"')
    if escaped:
        names = list(map(unescape_formulas, names))
    padded = header is not None and len(header) > 1 and all(c[:1] == " " for c in header[1:])
    lists = {
        name
        for entry in layout.body
        for name, cell in zip(names, entry.cells, strict=False)
        if WORD_SEPARATOR in cell
    }
    delimiter, width = layout.delimiter, len(names)
    blank = f" \t\xa0\u3000{delimiter}"
    texts = TEXT_NAMES | set(map(fold, options.expect[:1]))

    for line in lines:
        number = lines.number
        cells = splitter.split(line) if '"' in line else line.split(delimiter)
        if not line.strip(blank) or not any(cells):
            if not (options.keep_blank and width == 1):
                source.note("blank rows skipped", number)
                continue
            cells = [""]
        if line[:1] == "\ufeff":
            cells[0] = cells[0][1:]
        if cells == header and width > 1:
            source.note("repeats of the header skipped", number)
            continue
        if cells[0] in _TOTALS and _sums_up(cells, lines, blank):
            source.note("rows of totals skipped", number)
            continue
        if len(cells) != width:
            cells = _fit(cells, names, source, number, options)
        if padded:
            cells[1:] = [cell.removeprefix(" ") for cell in cells[1:]]
        if escaped and (plain := [unescape_formulas(c) if "'" in c else c for c in cells]) != cells:
            source.note("rows with a ' that kept a cell from being a formula, removed", number)
            cells = plain
        row = Row(zip(names, cells, strict=True), source, number)
        if lists or WORD_SEPARATOR in line:
            # A row of one word has no separator, but is a list like the rest of its column.
            lists.update(name for name in names if WORD_SEPARATOR in row[name])
            for name in lists:
                cell = row[name].removesuffix(WORD_SEPARATOR)
                row[name] = cell.split(WORD_SEPARATOR) if cell else ""
        if "[" in line:
            unpack_lists(row, texts)
        yield row


def _names(layout: Layout, source: Source, options: Options) -> tuple[list[str], int]:
    """The names of the columns, and the line of the header or 0."""
    header = layout.header
    if options.header_line and header is None:
        problem = "`reader.header_line` must name a filled line among the first 500."
        raise source.error(problem, options.header_line)
    if options.columns:
        if header and options.header_line:
            return list(options.columns), header.line
        # Beside files without a header, a task may have one that names these columns itself.
        if not header or not {fold(cell) for cell in header.cells} <= {"", *options.wanted}:
            return list(options.columns), 0
    if header is None:
        raise PalmError(f"{source.name} has no header and no rows.")
    if layout.header_is_data:
        error = source.error(
            f"{_show(header.cells)} looks like data, not a header. List the columns' names in "
            f"`reader.columns` or, if this is the header, set `reader.header_line: {header.line}`.",
            header.line,
        )
        refusal = NoHeader(str(error))
        refusal.width = max(entry.width for entry in layout.entries)
        refusal.line, refusal.delimiter = header.line, layout.delimiter
        raise refusal
    # The unnamed first column is a data frame's index.
    names = [
        cell.strip() or (f"column_{index}" if index > 1 else "")
        for index, cell in enumerate(header.cells[: header.width], 1)
    ]
    places = defaultdict(list)
    for index, name in enumerate(names):
        places[fold(name)].append(index)
    for name, same in places.items():
        if len(same) > 1 and name in ("text", *map(fold, options.expect[:1])):
            raise source.error(
                f"columns {same[0] + 1} and {same[1] + 1} are both named {names[same[1]]!r}. "
                "Rename one, or give all the names in `reader.columns` with "
                f"`reader.header_line: {header.line}`.",
                header.line,
            )
        # None keeps the bare name, so that a job cannot take one of them for the whole.
        for number, index in enumerate(same if len(same) > 1 else (), 1):
            names[index] += f" ({number} of {len(same)})"
    return names, header.line


def _sums_up(cells: list[str], lines: Lines, blank: str) -> bool:
    """Whether this is a spreadsheet's last row: sums under numbers and nothing under the rest."""
    sums = [cell for cell in cells[1:] if cell.strip()]
    numeric = all(re.fullmatch(r"[-\d.,\s]+", cell) for cell in sums)
    is_last = not any(line.strip(blank) for line in lines.ahead())
    return 0 < len(sums) < len(cells) - 1 and numeric and is_last


def _fit(
    cells: list[str], names: list[str], source: Source, line: int, options: Options
) -> list[str]:
    """Fix a row of the wrong width where nothing can be lost by it."""
    width = len(names)
    if len(cells) > width and not "".join(cells[width:]).strip():
        return cells[:width]
    texts = TEXT_NAMES | set(map(fold, options.expect[:1]))
    lacks_text = not texts.isdisjoint(map(fold, names[len(cells) :]))
    if len(cells) < width and (options.keep_blank or not lacks_text):
        source.note("rows with too few cells, the last ones taken as empty", line)
        return cells + [""] * (width - len(cells))
    raise source.error(
        f"expected {width} cells ({_show(names)}) but found {len(cells)} ({_show(cells)}). A cell "
        "that holds the delimiter or a line break needs double quotes around it. If the file is "
        "right, set `reader.delimiter`, `reader.quoting` or `reader.header_line`.",
        line,
    )


def _show(cells: list[str]) -> str:
    shown = [repr(cell if len(cell) < 40 else f"{cell[:37]}...") for cell in cells[:8]]
    return ", ".join(shown + ["..."] * (len(cells) > 8))


class _Splitter:
    """Cuts lines that hold a quote. CSV is quoted by definition; TSV is judged at its first."""

    def __init__(
        self, lines: Lines, source: Source, layout: Layout, width: int, format: str
    ) -> None:
        self._lines, self._source, self._width = lines, source, width
        self._delimiter = layout.delimiter
        self._told = layout.options.quoting is not None
        self._quoting = layout.options.quoting
        is_csv = format == "csv" if self._delimiter == "\n" else self._delimiter != "\t"
        if is_csv and not self._told:
            self._quoting = True
        self._judged = self._quoting is not None

    def split(self, line: str) -> list[str]:
        lines, delimiter = self._lines, self._delimiter
        if not self._judged and '"' in line:
            sample = [line, *islice(lines.ahead(), _QUOTING_SAMPLE)]
            self._quoting, self._judged = uses_quoting(sample, delimiter, self._width), True
        if not self._quoting:
            cells = line.split(delimiter)
            if self._quoting is None and any(cell[:1] == cell[-1:] == '"' for cell in cells):
                self._note("rows with a cell in quotes, which were kept")
            return cells
        record = split_quoted(line, lines.ahead(), delimiter)
        if record is not None and record.lines == 1:
            return record.cells
        if record is not None:
            spanned = [line, *islice(lines.ahead(), record.lines - 1)]
            if not self._told and swallows_rows(spanned, delimiter, self._width):
                self._note("quoted cells over several lines that each look like a row")
            lines.skip(record.lines - 1)
            return record.cells
        cells = line.split(delimiter)
        if self._told or len(cells) != self._width:
            raise self._source.error(
                "a cell opens with a quote that is not closed at its end. Close it and double the "
                'quotes inside (""), or set `reader.quoting: false` if they are just text.',
                lines.number,
            )
        self._note("rows with a stray quote, which was kept")
        return cells

    def _note(self, what: str) -> None:
        self._source.note(f"{what} (see `reader.quoting`)", self._lines.number)

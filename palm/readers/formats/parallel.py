"""A folder whose files `seq.in`, `seq.out` and `label` have a line for each row."""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import zip_longest
from pathlib import Path

from palm.data.row import Row, Source
from palm.readers.formats.options import Options
from palm.readers.formats.stream import Lines, Text, open_bytes

_COLUMNS = {"seq.in": "tokens", "seq.out": "tags", "label": "label"}


def is_parallel(path: str | Path) -> bool:
    return Path(path, "seq.in").is_file()


def read_parallel(source: Source, options: Options) -> Iterator[Row]:
    with ExitStack() as stack:
        files = {}
        for name in _COLUMNS:
            if (path := Path(source.name, name)).is_file():
                part = Source(str(path), notes=source.notes)
                file = stack.enter_context(open_bytes(part.name))
                files[name] = Lines(Text(file, part, options.encoding), part)
        yield from _rows(files, source)


def _rows(files: dict[str, Lines], source: Source) -> Iterator[Row]:
    for number, lines in enumerate(zip_longest(*files.values()), 1):
        if not any(line and line.strip() for line in lines):
            source.note("blank rows skipped", number)
            continue
        row = Row({}, source, number)
        for name, line in zip(files, lines, strict=True):
            if line is None:
                raise row.error(f"{name} ends before the others. Give each a line for every row.")
            row[_COLUMNS[name]] = line.strip() if name == "label" else line.split()
        yield row

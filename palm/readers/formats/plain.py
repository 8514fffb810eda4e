"""Plain text: a row a line."""

from collections.abc import Iterator

from palm.data.row import Row, Source
from palm.errors import PalmError
from palm.readers.formats.options import Options
from palm.readers.formats.stream import Lines, Text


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

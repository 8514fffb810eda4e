"""From a file's name to its rows."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain, islice
from typing import Any

from palm.data.row import Row, Source
from palm.errors import PalmError
from palm.readers.formats.conll import read_conll, read_conllu
from palm.readers.formats.detection import detect, may_be_prose, named_format
from palm.readers.formats.fasttext import read_fasttext
from palm.readers.formats.json_rows import read_json, read_json_lines, read_squad
from palm.readers.formats.options import Options
from palm.readers.formats.parallel import is_parallel, read_parallel
from palm.readers.formats.parquet import MAGIC, read_parquet
from palm.readers.formats.plain import read_plain
from palm.readers.formats.rasa import read_rasa
from palm.readers.formats.shapes import reshape
from palm.readers.formats.stream import Text, open_bytes
from palm.readers.formats.tables import read_csv, read_tsv

_READERS = {
    "tsv": read_tsv,
    "csv": read_csv,
    "jsonl": read_json_lines,
    "json": read_json,
    "squad": read_squad,
    "conll": read_conll,
    "conllu": read_conllu,
    "text": read_plain,
    "fasttext": read_fasttext,
    "rasa": read_rasa,
}


def read_rows(source: Source, **keys: Any) -> Iterator[Row]:
    """Stream the rows of the file `source.name`; "-" is standard input. `keys` are `Options`."""
    options = Options(**keys)
    source.decimal = options.decimal or source.decimal
    with ExitStack() as files:
        format, rows = _open(source, options, files)
        for key in options.unused_by(format):
            source.note(f"read as {format}, on which `reader.{key}` has no effect", 1)
        first = next(rows, None)
        if first is None:
            raise PalmError(
                f"{source.name} has no rows (read as {format}); check the step that wrote it."
            )
        yield from reshape(chain([first], rows), options)


def detect_format(path: str | os.PathLike[str]) -> str:
    """The format that `read_rows` would read this file in."""
    with ExitStack() as files:
        return _open(Source(os.fspath(path)), Options(), files)[0]


def _open(source: Source, options: Options, files: ExitStack) -> tuple[str, Iterator[Row]]:
    if is_parallel(source.name) and options.format in (None, "parallel"):
        return "parallel", read_parallel(source, options)
    if options.format == "parallel":
        raise PalmError(f"{source.name} is no folder with a seq.in. Remove `reader.format`.")
    file = files.enter_context(open_bytes(source.name))
    start = file.peek()
    if not start:
        raise PalmError(f"{source.name} is empty. Check the step that wrote it.")
    # The magic is followed by a page header, which tells it from a text about the gene PAR1.
    if options.format == "parquet" or start.startswith(MAGIC + b"\x15"):
        if options.format not in (None, "parquet"):
            raise PalmError(f"{source.name} is Parquet, but `reader.format` is {options.format}.")
        return "parquet", read_parquet(file, source, options)
    text = Text(file, source, options.encoding)
    format = options.format or detect(source.name, text, options)
    if format == "parquet":
        raise PalmError(f"{source.name} is text, not Parquet. Rename it or set `reader.format`.")
    if options.prefer_plain and may_be_prose(source.name, text, format, options):
        source.note(f"read as plain text, a row a line; if not, add --reader format={format}", 1)
        return format, read_plain(text, source, Options(keep_blank=options.keep_blank))
    rows = _READERS[format](text, source, options)
    is_guess = format in ("json", "jsonl") and not (options.format or named_format(source.name))
    return format, _offering_plain_text(rows) if is_guess else rows


def _offering_plain_text(rows: Iterator[Row]) -> Iterator[Row]:
    try:
        yield from islice(rows, 2)
    except PalmError as error:
        raise PalmError(
            f"{error} If the file only begins like JSON and is plain text, a row a line, set "
            "`reader.format` to text (--reader format=text)."
        ) from None
    yield from rows

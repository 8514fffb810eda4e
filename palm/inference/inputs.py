"""Rows to predict, from Python values or from a file."""

import codecs
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

from palm.config.memory_rows import MemoryRows
from palm.data.row import Row, Source
from palm.datasets.codec import Codec
from palm.datasets.scoring import CHUNK_ROWS
from palm.errors import PalmError, suggest
from palm.readers.encodings.words import WordsEncoding
from palm.readers.formats import detect_format, read_rows
from palm.readers.formats.options import Options, Tagger, presuming
from palm.readers.formats.shapes import reshape
from palm.readers.formats.stream import read_blocks
from palm.readers.reader import Reader, single_label_columns
from palm.targets import Target

_SHAPE_KEYS = ("shape", "marks")
FILE_KEYS = (
    *("format", "columns", "encoding", "delimiter", "quoting", "header_line", "decimal"),
    *_SHAPE_KEYS,
)
_ROW_KEYS = (*_SHAPE_KEYS, "decimal")
_CHUNK_CHARACTERS = 1 << 19
_Way = Callable[..., Iterable[Row]]

Input = str | Mapping[str, Any] | Sequence[str]
"""A text, a row's values by column, or a list of words."""


def as_rows(inputs: Iterable[Input], source: Source) -> Iterator[Row]:
    if hasattr(inputs, "to_frame") and hasattr(inputs, "notna"):  # A pandas Series.
        cells = inputs.astype(object).where(inputs.notna(), None)  # type: ignore[attr-defined]
        rows = [cell if isinstance(cell, Mapping) else {"text": cell} for cell in cells]
        inputs = MemoryRows(rows).rows if rows else []
    # A frame's own items are its columns' names, and a data set's labels are numbers.
    if hasattr(inputs, "columns") or hasattr(inputs, "features"):
        try:
            is_empty = isinstance(inputs, Sized) and not len(inputs)
            inputs = [] if is_empty else MemoryRows(inputs).rows
        except ValueError as error:
            raise PalmError(f"The {source.name} {error}") from None
    for number, item in enumerate(inputs, start=1):
        if isinstance(item, Row):
            yield item
        elif isinstance(item, Mapping):
            yield Row(item, source, number)
        elif isinstance(item, str | list):
            yield Row({"text": item}, source, number)
        else:
            kinds = "a string, a list of words or a mapping of columns"
            raise source.error(f"a row is {kinds}, not {type(item).__name__}.", number)


def labelled_rows(
    inputs: Iterable[Input], source: Source, codecs: Sequence[Codec], options: Mapping[str, Any]
) -> Iterator[Row]:
    """Rows from memory, with their labels read as a file's would be."""
    for key in options.keys() - set(_ROW_KEYS):
        raise PalmError(
            f"{key!r} is no key of rows in memory. {suggest(key, _ROW_KEYS, noun='keys')}"
        )
    source.decimal = Options(decimal=options.get("decimal")).decimal
    targets = [target for codec in codecs for target in codec.targets.values()]
    keys = _shape_keys([codec.reader for codec in codecs])
    keys |= {key: options[key] for key in _SHAPE_KEYS if key in options}
    known = Options(**keys, single=single_label_columns(targets), labels=_known_labels(targets))
    return reshape(as_rows(inputs, source), known)


def row_chunks(rows: Iterable[Row]) -> Iterator[list[Row]]:
    """As many rows as may be in memory at a time, which is fewer if they are long."""
    chunk: list[Row] = []
    size = 0
    for row in rows:
        chunk.append(row)
        size += sum(len(value) for value in row.values() if isinstance(value, str | list))
        if len(chunk) == CHUNK_ROWS or size >= _CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def file_rows(
    path: str | os.PathLike[str],
    codecs: Sequence[Codec],
    *,
    options: Mapping[str, Any] | None = None,
    labelled: bool = False,
    keep_blank: bool = False,
) -> tuple[Source, Iterator[Row]]:
    """Read a file in the first way that gives a row for some task. `options` hold in every way."""
    name, given = os.fspath(path), dict(options or {})
    for key in given.keys() - set(FILE_KEYS):
        raise PalmError(f"{key!r} is no key of a file. {suggest(key, FILE_KEYS, noun='keys')}")
    readers = [codec.reader for codec in codecs]
    expect = [column for r in readers for column in (r.text, r.text_pair) if column]
    targets = [target for codec in codecs for target in codec.targets.values()]
    # Plain text has neither labels nor second texts, nor any use for the keys of a layout.
    prefer_plain = (
        not (labelled and all(target.label for target in targets))
        and any(reader.joined_pair is None for reader in readers)
        and given.keys() <= {"encoding", "decimal"}
    )
    taggers = [tagger for codec in codecs for tagger in _taggers(codec)]
    known: dict[str, Any] = {
        "expect": expect,
        "taggers": taggers,
        "single": single_label_columns(targets),
        "labels": None if "shape" in given else _known_labels(targets),
    }

    def by(keys: Mapping[str, Any]) -> _Way:
        # How labels are written holds for any format, and a file that has none is left as it is.
        keys = _shape_keys(readers) | dict(keys)
        return partial(read_rows, **keys, **known, prefer_plain=prefer_plain)

    # Standard input can be read only once.
    ways = [] if name == "-" else list(_ways(name, readers, given, by))
    failure = None
    for way, presumed in [*ways, (by(given), None)]:
        source = Source(name)
        try:
            rows = iter(way(source, keep_blank=keep_blank))
            first = next(rows, None)
        except PalmError as error:
            failure = failure or error
            continue
        if presumed is None or (first and any(_suits(first, codec, labelled) for codec in codecs)):
            if presumed and first and source.notes:
                continue
            if presumed and first:
                first.note(presumed)
            elif first and "columns" not in given:
                _note_other_header(first, readers)
            return source, rows if first is None else chain([first], rows)
    raise failure or PalmError(f"{name} has no rows.")


def _ways(
    name: str, readers: list[Reader], given: dict[str, Any], by: Callable[[Any], _Way]
) -> Iterator[tuple[_Way, str]]:
    """Ways to read a file, each with what it presumes. Those it can refute come first."""
    saved = []
    for reader in readers:
        if type(reader).rows is not Reader.rows and not given:
            yield reader.rows, ""
        keys = {key: value for key, value in reader.options().items() if key in FILE_KEYS}
        if keys.get("encoding") and _is_utf8(name):
            del keys["encoding"]
        saved.append({key: value for key, value in keys.items() if value is not None} | given)
    # A header proves or disproves these keys, whereas any text can be cut into unnamed columns.
    provable = [keys for keys in saved if keys and not {"columns", "format"} & keys.keys()]
    yield from ((by(keys), "") for keys in provable)
    with suppress(PalmError):
        if given or detect_format(name) != "text":
            yield by(given), ""
    for keys in saved:
        if "columns" in keys:
            yield by(keys), presuming(keys["columns"])
        elif keys.get("format") not in (None, "text"):
            yield by(keys), ""


def _known_labels(targets: Sequence[Target]) -> set[str]:
    """As a file may write them, so also before a head's `rename`."""
    lists = (target.options().get(key) for target in targets for key in ("labels", "rename"))
    return {str(name) for names in lists if isinstance(names, list | dict) for name in names}


def _shape_keys(readers: Sequence[Reader]) -> dict[str, Any]:
    saved = [reader.options() for reader in reversed(readers)]
    return {key: keys[key] for keys in saved for key in _SHAPE_KEYS if keys.get(key)}


def _note_other_header(row: Row, readers: Sequence[Reader]) -> None:
    """Training may have renamed this very header, but a model does not keep the old names."""
    for keys in (reader.options() for reader in readers):
        columns = list(keys.get("columns") or ())
        if keys.get("header_line") and len(columns) == len(row) and columns != list(row):
            row.reread().note(
                "read by its own header; to rename that as training did, add --reader "
                f"header_line={keys['header_line']} --reader 'columns=[{', '.join(columns)}]'"
            )


def _taggers(codec: Codec) -> Iterator[Tagger]:
    encoder, columns = codec.reader.encoder, codec.reader.options().get("columns") or ()
    for target in codec.targets.values():
        if isinstance(encoder, WordsEncoding) and target.label in encoder.tag_columns:
            tags = frozenset(map(str, getattr(target, "labels", None) or ()))
            yield Tagger(target.label, tags, columns)


def _suits(row: Row, codec: Codec, labelled: bool) -> bool:
    labels = (target.label for target in codec.targets.values())
    has_labels = any(label is None or row.column(label) for label in labels)
    return codec.reader.accepts(row) and (has_labels or not labelled)


def _is_utf8(name: str) -> bool:
    """Whether the file's first bytes beyond ASCII are UTF-8, which those of a code page are not."""
    with suppress(PalmError, UnicodeDecodeError):
        block = next((block for block in read_blocks(name) if not block.isascii()), b"")
        return bool(codecs.getincrementaldecoder("utf-8")().decode(block))
    return False

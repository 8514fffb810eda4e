"""Writing records as CSV, TSV, JSON Lines or Parquet: streamed, and whole or not at all."""

import csv
import json
import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, Any

from palm.errors import PalmError, require_extra
from palm.files.folders import sync, unwritable

log = logging.getLogger(__name__)

Kinds = dict[str, set[str]]
"""For each column, the kinds of value that it holds."""

_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet")
_FORMULA = re.compile(r"[\t\r]|\s*[=+@-]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+([.,][0-9]+)?([eE][+-]?[0-9]+)?")
_GROUP_CHARACTERS = 1 << 23


class Destination:
    """A file for records, in the format of its suffix. It is never the file that is `read`."""

    def __init__(self, path: Path, read: str | None) -> None:
        self.path = path
        self._suffix = path.suffix.lower()
        if self._suffix not in _SUFFIXES:
            raise PalmError(f"{path} names no format. End it in one of {', '.join(_SUFFIXES)}.")
        if self._suffix == ".parquet":
            require_extra("parquet", f"Writing {path}", "pyarrow")
        if not path.resolve().parent.is_dir() or (path.exists() and not path.is_file()):
            raise PalmError(f"{path} cannot be written. Name a file in a folder that exists.")
        if read and _is_same(path, read):
            raise PalmError(f"{path} is the file that is read. Name another one to write.")

    @property
    def is_table(self) -> bool:
        return self._suffix != ".jsonl"

    def write(self, records: Iterable[Mapping[str, Any]], columns: Sequence[str] = ()) -> int:
        """Give the number of records. A table has these `columns` first, even with no rows."""
        place = self.path.resolve()
        try:
            # A table's columns are known only after its last row, so the rows wait on disk, in
            # a file with no name, of which a killed process leaves nothing.
            with TemporaryFile("w+", encoding="utf-8", errors="replace", dir=place.parent) as spool:
                kinds: Kinds = {column: set() for column in columns}
                count = _spool(records, spool, kinds)
                spool.seek(0)
                with TemporaryDirectory(".draft", f".{place.name}.", place.parent) as folder:
                    self._convert(spool, kinds, draft := Path(folder, place.name))
                    sync(draft)
                    draft.replace(place)
        except OSError as error:
            raise unwritable(self.path, error) from error
        return count

    def _convert(self, spool: IO[str], kinds: Kinds, draft: Path) -> None:
        if self._suffix == ".parquet":
            _write_parquet(spool, kinds, draft)
            return
        with draft.open("w", encoding="utf-8", newline="") as file:
            if not self.is_table:
                file.writelines(spool)
            elif marked := _write_cells(spool, [*kinds], file, tabs=self._suffix == ".tsv"):
                log.warning(
                    f"{self.path}: cells that begin with an added ' so that a spreadsheet takes "
                    f"them for no formula: {marked:,}. JSONL and Parquet keep them as they are."
                )


def _is_same(path: Path, read: str) -> bool:
    with suppress(OSError):
        return os.path.samestat(path.stat(), os.fstat(0) if read == "-" else Path(read).stat())
    return False


def _spool(records: Iterable[Mapping[str, Any]], spool: IO[str], kinds: Kinds) -> int:
    count = 0
    for count, record in enumerate(records, start=1):
        try:
            spool.write(json.dumps(record, ensure_ascii=False, allow_nan=False) + "\n")
        except ValueError as error:
            raise PalmError(f"Answer {count:,} has a number that is not finite.") from error
        for column, value in record.items():
            seen = kinds.setdefault(column, set())
            if value is not None:
                seen.add(_kind(value))
    return count


def _kind(value: Any) -> str:
    if isinstance(value, bool):
        return "flag"
    if isinstance(value, int):
        return "whole" if abs(value) <= 2**53 else "long" if abs(value) < 2**63 else "text"
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return "texts"
    if isinstance(value, list) and all(isinstance(item, float) for item in value):
        return "numbers"
    return "number" if isinstance(value, float) else "text"


def _as_text(value: Any) -> str | None:
    return (
        value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    )


def _write_cells(spool: IO[str], columns: list[str], file: IO[str], *, tabs: bool) -> int:
    """Give the number of cells that were marked as text."""
    marked = 0

    def cell(value: Any) -> str | None:
        nonlocal marked
        text = _as_text(value)
        if text and _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text):
            marked += 1
            return f"'{text}"
        return text

    writer = csv.writer(file, "excel-tab" if tabs else "excel")
    writer.writerow(map(cell, columns))
    for record in map(json.loads, spool):
        writer.writerow(cell(record.get(column)) for column in columns)
    return marked


def _write_parquet(spool: IO[str], kinds: Kinds, draft: Path) -> None:
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    types = [
        ({"flag"}, pa.bool_()),
        ({"whole", "long"}, pa.int64()),
        ({"whole", "number"}, pa.float64()),
        ({"texts"}, pa.list_(pa.string())),
        ({"numbers"}, pa.list_(pa.float64())),
    ]
    typed = {c: t for c, seen in kinds.items() for of, t in types[::-1] if seen and seen <= of}
    schema = pa.schema({column: typed.get(column, pa.string()) for column in kinds})
    with ParquetWriter(draft, schema) as writer:
        for lines in _groups(spool):
            records = [
                {c: value if c in typed else _as_text(value) for c, value in record.items()}
                for record in map(json.loads, lines)
            ]
            writer.write_table(pa.Table.from_pylist(records, schema))


def _groups(spool: IO[str]) -> Iterator[list[str]]:
    while lines := spool.readlines(_GROUP_CHARACTERS):
        yield lines

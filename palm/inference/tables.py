"""Writing records as CSV, TSV, JSON Lines or Parquet: streamed, and whole or not at all."""

import csv
import json
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, Any

from palm.errors import PalmError, require_extra
from palm.files.folders import keep_access, sync, unwritable
from palm.files.formulas import escape_formulas

log = logging.getLogger(__name__)

Kinds = dict[str, set[str]]
"""For each column, the kinds of value that it holds."""

_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet")
_DIALECTS = {".csv": "excel", ".tsv": "excel-tab"}
_GROUP_CHARACTERS = 1 << 23


class Destination:
    """A file for records, in the format of its suffix. It is never one of the `inputs`.

    Without `overwrite`, it replaces only an empty file or an earlier output of its kind, which
    `is_earlier` tells by the file's first record. An input "-" is stdin.
    """

    def __init__(
        self,
        path: Path,
        inputs: Iterable[str | Path] = (),
        *,
        overwrite: bool = False,
        is_earlier: Callable[[Mapping[str, Any]], bool] | None = None,
    ) -> None:
        self.path = path
        self._suffix = path.suffix.lower()
        self._overwrite, self._is_earlier = overwrite, is_earlier
        if self._suffix not in _SUFFIXES:
            raise PalmError(f"{path} names no format. End it in one of {', '.join(_SUFFIXES)}.")
        if self._suffix == ".parquet":
            require_extra("parquet", f"Writing {path}", "pyarrow")
        if not path.resolve().parent.is_dir() or (path.exists() and not path.is_file()):
            raise PalmError(f"{path} cannot be written. Name a file in a folder that exists.")
        if any(_is_same(path, read) for read in inputs):
            raise PalmError(
                f"{path} is the file that is read, or one of the model's data files. Name another "
                "one to write."
            )
        self._refuse_foreign_file()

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
                    self._refuse_foreign_file()  # One may have appeared since.
                    keep_access(place, draft)
                    draft.replace(place)
        except OSError as error:
            raise unwritable(self.path, error) from error
        return count

    def _refuse_foreign_file(self) -> None:
        if self._overwrite or not self.path.exists():
            return
        with suppress(OSError, ValueError, csv.Error, RecursionError):
            first = self._first_record()
            if first is None or (self._is_earlier and self._is_earlier(first)):
                return
        what = ", is no earlier output of this command," if self._is_earlier else ""
        raise PalmError(
            f"{self.path} exists{what} and would be lost. Name another file, or add --overwrite."
        )

    def _first_record(self) -> Mapping[str, Any] | None:
        """Of the file that is there now; None if nothing is in it."""
        if self.path.stat().st_size <= 2 and not self.path.read_bytes().strip():
            return None
        if self._suffix == ".parquet":
            from pyarrow.parquet import ParquetFile

            with ParquetFile(self.path) as table:
                rows = (row for batch in table.iter_batches(1) for row in batch.to_pylist())
                return next(rows, None) or dict.fromkeys(table.schema_arrow.names) or None
        with self.path.open(encoding="utf-8-sig", newline="") as file:
            if self.is_table:
                reader = csv.DictReader(file, dialect=_DIALECTS[self._suffix])
                return next(reader, None) or dict.fromkeys(reader.fieldnames or ())
            record = json.loads(file.readline())
            return record if isinstance(record, dict) else {}

    def _convert(self, spool: IO[str], kinds: Kinds, draft: Path) -> None:
        if self._suffix == ".parquet":
            _write_parquet(spool, kinds, draft)
        elif not self.is_table:
            with draft.open("w", encoding="utf-8", newline="") as file:
                file.writelines(spool)
        elif escaped := _write_table(spool, [*kinds], draft, _DIALECTS[self._suffix]):
            log.warning(
                f"{self.path}: cells with an added ' so that a spreadsheet takes them for no "
                f"formula: {escaped:,}. palm reads them back as they were; for other programs, "
                "JSONL and Parquet keep them unchanged."
            )


def _is_same(path: Path, read: str | Path) -> bool:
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


def _write_table(spool: IO[str], columns: list[str], draft: Path, dialect: str) -> int:
    """Give the number of cells that were escaped."""

    def rows() -> Iterator[list[str]]:
        spool.seek(0)
        yield columns
        for record in map(json.loads, spool):
            yield [_as_text(record.get(column)) or "" for column in columns]

    escaped, is_ascii = 0, True
    for cell in chain.from_iterable(rows()):
        escaped += escape_formulas(cell) != cell
        is_ascii &= cell.isascii()
    # Excel takes a file without a byte-order mark to be in the system's code page.
    with draft.open("w", encoding="utf-8" if is_ascii else "utf-8-sig", newline="") as file:
        # A quoted header tells palm's readers to undo the escapes.
        writer = csv.writer(file, dialect, quoting=csv.QUOTE_ALL if escaped else csv.QUOTE_MINIMAL)
        writer.writerows(map(escape_formulas, row) if escaped else row for row in rows())
    return escaped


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

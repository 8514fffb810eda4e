"""Parquet, through pyarrow."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import IO, Any

from palm.data.row import Row, Source
from palm.errors import PalmError, require_extra
from palm.readers.formats.huggingface import class_names, name_classes
from palm.readers.formats.options import MAX_DEPTH, MAX_ROW, TOO_DEEP, TOO_LONG, Options

MAGIC = b"PAR1"


def read_parquet(stream: IO[bytes], source: Source, options: Options) -> Iterator[Row]:
    require_extra("parquet", f"The Parquet file {source.name}", "pyarrow")
    import pyarrow.parquet

    source.unit = "row"
    number = 0
    with _seekable(stream, source.name) as file:
        try:
            table = pyarrow.parquet.ParquetFile(file)
            names = table.schema_arrow.names
            if len(set(names)) < len(names):
                raise PalmError(f"{source.name} has two columns of one name. Rename one.")
            names = [name for name in names if not name.startswith("__index_level_")]
            classes = class_names((table.schema_arrow.metadata or {}).get(b"huggingface", b""))
            for batch in table.iter_batches(1024, columns=names, use_threads=False):
                for values in batch.to_pylist():
                    number += 1
                    row = Row(values, source, number)
                    for name, value in values.items():
                        row[name] = _plain(value, row, 1)
                    name_classes(row, classes, options)
                    yield row
        except (pyarrow.ArrowException, OSError, UnicodeError) as error:
            raise PalmError(
                f"{source.name} cannot be read as Parquet ({error}). Copy or export it again."
            ) from None


@contextmanager
def _seekable(stream: IO[bytes], name: str) -> Iterator[IO[bytes]]:
    """Parquet's index is at its end, so a pipe or a gzip file is first copied to disk."""
    if name != "-" and Path(name).is_file():
        with Path(name).open("rb") as file:
            if file.read(len(MAGIC)) == MAGIC:
                yield file
                return
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        yield copy


def _plain(value: Any, row: Row, depth: int) -> Any:
    """The value in JSON's types."""
    if isinstance(value, str) and len(value) > MAX_ROW:
        raise row.error(f"{TOO_LONG} Split it.")
    if value is None or isinstance(value, str | int | float):
        return value
    if depth >= MAX_DEPTH:
        raise row.error(TOO_DEEP)
    if isinstance(value, dict):
        return {key: _plain(item, row, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, row, depth + 1) for item in value]
    if isinstance(value, bytes):
        try:
            return _plain(value.decode(), row, depth)
        except UnicodeDecodeError:
            row.note("binary values that are not UTF-8, taken as empty")
            return None
    return float(value) if isinstance(value, Decimal) else str(value)

"""Where the rows of a task's `train`, `dev` or `test` come from: files, or memory."""

import os
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from palm.config.memory_rows import MemoryRows
from palm.config.paths import expand_glob
from palm.config.schema import files_or_rows
from palm.data.row import Row, Source
from palm.errors import PalmError
from palm.files.checksums import file_checksum
from palm.readers.reader import Reader

Part = str | MemoryRows


class Split:
    """Made from a file, a glob, a list of those, or rows. Its `str` names it in messages."""

    def __init__(self, data: Any, name: str = "data") -> None:
        try:
            data = files_or_rows(data)
        except ValueError as error:
            raise PalmError(f"{name} {error}") from None
        self._name = name
        self.parts: list[Part] = [data]
        if not isinstance(data, MemoryRows):
            names = [data] if isinstance(data, str) else data
            self.parts = list(dict.fromkeys(chain.from_iterable(map(expand_glob, names))))

    @classmethod
    def of(cls, data: Any, name: str = "data") -> "Split":
        return data if isinstance(data, Split) else cls(data, name)

    def __str__(self) -> str:
        names = [source.name for source in self.sources()]
        return " and ".join(names if len(names) < 3 else [names[0], f"{len(names) - 1} more files"])

    @property
    def files(self) -> list[str]:
        return [part for part in self.parts if isinstance(part, str)]

    def sources(self) -> list[Source]:
        """One for each part, with nothing noted yet."""
        return [
            Source(part) if isinstance(part, str) else Source(f"{self._name} {part}", unit="row")
            for part in self.parts
        ]

    def rows(self, reader: Reader, sources: list[Source] | None = None) -> Iterator[Row]:
        """Each row knows its own file and line. `sources` get what is noted on them."""
        for part, source in zip(self.parts, sources or self.sources(), strict=True):
            if isinstance(part, str):
                yield from reader.rows(source)
            else:
                source.decimal = reader.options().get("decimal")
                rows = (Row(row, source, at) for at, row in enumerate(part.rows, start=1))
                yield from reader.reshape(rows)

    def content(self) -> list[str]:
        """Checksums, which do not change when the files move."""
        return [checksum for part in self.parts for checksum in content_of(part)]


def content_of(part: Part | os.PathLike[str]) -> list[str]:
    if isinstance(part, MemoryRows):
        return [part.checksum()]
    path = Path(part)
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [file_checksum(file) for file in files if file.is_file()]

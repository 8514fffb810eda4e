"""The rows whose answers changed, which wait on disk to be read worst first."""

import json
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, get_args

from palm.data.row import Row
from palm.errors import PalmError
from palm.inference.records import Keeper

Kind = Literal["broken", "changed", "fixed"]
"""The worst first. A row is just changed if it has no label, or is no more right than it was."""
Record = dict[str, Any]
"""The `COLUMNS`, any `text_pair`, and the user's columns that are kept."""

COLUMNS = ("head", "line", "change", "gold", "old", "new", "text")


class ChangedRows:
    def __init__(self, keep: Sequence[str]) -> None:
        self.kept = Keeper(keep, (*COLUMNS, "text_pair"))
        # With no name, it is a temporary file that not even a killed process leaves behind.
        self._database = sqlite3.connect("")
        self._run("CREATE TABLE changes (head, kind, size, record)")

    def add(self, head: str, row: Row, kind: Kind, size: float, shown: Mapping[str, str]) -> None:
        record = {"head": head, "line": row.line, "change": kind, **shown, **self.kept(row)}
        values = (head, get_args(Kind).index(kind), size, json.dumps(record))
        self._run("INSERT INTO changes VALUES (?, ?, ?, ?)", *values)

    def of(self, head: str, most: int = -1) -> Iterator[Record]:
        query = "SELECT record FROM changes WHERE head = ? ORDER BY kind, size DESC, rowid LIMIT ?"
        return (json.loads(record) for (record,) in self._run(query, head, most))

    def close(self) -> None:
        self._database.close()

    def _run(self, statement: str, *values: object) -> sqlite3.Cursor:
        try:
            return self._database.execute(statement, values)
        except sqlite3.OperationalError as error:
            raise PalmError(
                f"The changed rows cannot be kept in a temporary file: {error}. Free some space, "
                "or set TMPDIR to another folder."
            ) from error

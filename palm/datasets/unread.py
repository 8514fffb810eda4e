"""Columns that a task does not read, though they change what its rows mean."""

from collections.abc import Mapping

from palm.data.row import Row, fold
from palm.errors import PalmError, suggest
from palm.readers.cells import SECOND_COLUMNS
from palm.readers.reader import Reader
from palm.targets import Target
from palm.targets.spelling import is_missing, shown, spell_label, unpacked


class UnreadColumns:
    """Training on half of each pair, say, would run, and score little better than chance.

    A target has a say if it defines `key_to_read(column)`, which gives the key that would read a
    column of its kind, with `{}` for the column's name.
    """

    def __init__(self, reader: Reader, targets: Mapping[str, Target]) -> None:
        self._reader, self._targets = reader, targets
        self._columns: set[str] = set()
        self._watched: set[str] = set()
        self._firsts: dict[str, Row] = {}
        self._meaningful: dict[str, Row] = {}

    def observe(self, row: Row) -> None:
        if new := row.keys() - self._columns:
            self._columns |= new
            self._watched |= set(filter(self._key_to_read, new))
        for column in self._watched & row.keys():
            if is_missing(value := unpacked(row[column])) or value == []:
                continue
            # A score that is the same in every row says nothing.
            first, name = self._firsts.setdefault(column, row), spell_label(value)
            if fold(column) in SECOND_COLUMNS or name is None or name != spell_label(first[column]):
                self._meaningful[column] = first
                self._watched.remove(column)

    def check(self) -> None:
        for name in self._reader.ignore:
            if fold(name) not in map(fold, self._columns):
                hint = suggest(name, self._columns, noun="columns")
                raise PalmError(f"`reader.ignore` has {name!r}, which no row has. {hint}")
            if fold(name) in self._read():
                raise PalmError(f"`reader.ignore` has {name!r}, which the task reads. Remove it.")
        for column, row in self._meaningful.items():
            if key := self._key_to_read(column):
                raise row.error(
                    f"{column!r} holds {shown(row[column])}, and the task would train as if it "
                    f"were not there. To learn from it, set {key.format(column)}. To leave it out, "
                    f"set `reader.ignore: [{column}]`."
                )

    def _read(self) -> set[str]:
        reader = self._reader
        heads = reader.targets.values()
        labels = (getattr(target, key, None) for target in heads for key in ("label", "relations"))
        return {fold(name) for name in (reader.text, reader.text_pair, *labels) if name}

    def _key_to_read(self, column: str) -> str | None:
        reader = self._reader
        if fold(column) in {*self._read(), *map(fold, reader.ignore)}:
            return None
        takes_pair = reader.text_pair is None and "text_pair" in reader.encoder.takes
        if takes_pair and fold(column) in SECOND_COLUMNS:
            return "`reader.text_pair: {}`"
        asked = (getattr(target, "key_to_read", None) for target in self._targets.values())
        return next(filter(None, (ask(column) for ask in asked if ask)), None)

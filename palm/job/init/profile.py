"""What each column of a table holds, from one pass over all its rows in bounded memory."""

import random
import re
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from operator import itemgetter
from statistics import fmean
from typing import Any

from palm.data.row import Row, Source
from palm.errors import PalmError
from palm.readers.formats.marks import TICKS
from palm.readers.splitting import is_unspaced
from palm.targets.spelling import is_missing, is_missing_mark, read_number, unpacked
from palm.targets.vocabulary import MAX_LEARNED_LABELS

SAMPLE_ROWS = 2000
_ODD_SHARE = 0.1
"""How many of a column's cells may be unlike the rest, such as a remark among dates."""
_COUNTED_CHARACTERS = 300
_NUMERIC = re.compile(r"[+\u2212-]?[\d.,][\d.,'\s]*([eE][+-]?\d+)?")


class Profile:
    """One column. Its `counts` are of the whole file, and its `rows` a random sample of it."""

    def __init__(self, name: str) -> None:
        self.name = name
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[^\W\d])(?=\d)", " ", name.replace("#", " no "))
        self.key = "_".join(re.findall(r"[^\W_]+", spaced.casefold()))
        """The name's words, as `ticket_no` for "Ticket #" and `text_2` for "Text2"."""
        self.table_rows = self.present = self.filled = 0
        """How many rows there are, how many have this column, and how many a value in it."""
        self.counts: Counter[str] = Counter()
        """Of cells that are no list or mapping, until more differ than a head could have labels."""
        self._drawn: list[tuple[float, int, Row]] = []
        self._highest_draw = 1.0

    def add(self, row: Row, draw: float) -> None:
        """The sample is the filled rows with the lowest draws, so columns share most of theirs."""
        self.present += 1
        if is_missing(cell := row[self.name]):
            return
        self.filled += 1
        if len(self.counts) <= MAX_LEARNED_LABELS and not isinstance(cell, list | dict):
            self.counts[str(cell).strip()[:_COUNTED_CHARACTERS]] += 1
        if draw < self._highest_draw:
            self._drawn.append((draw, self.filled, row))
            if len(self._drawn) == 2 * SAMPLE_ROWS:
                self._drawn = sorted(self._drawn)[:SAMPLE_ROWS]
                self._highest_draw = self._drawn[-1][0]

    @cached_property
    def rows(self) -> list[Row]:
        """In the file's order. Those with a mark such as N/A are left out."""
        drawn = sorted(sorted(self._drawn)[:SAMPLE_ROWS], key=itemgetter(1))
        return [row for *_, row in drawn if not is_missing_mark(row[self.name])]

    @cached_property
    def cells(self) -> list[Any]:
        """Those of `rows`, as lists or mappings if that is what nearly all of them spell."""
        written = [row[self.name] for row in self.rows]
        read = list(map(unpacked, written))
        return read if nearly_all(isinstance(cell, list | dict) for cell in read) else written

    @cached_property
    def items(self) -> list[Any]:
        """What the cells that are lists hold."""
        return [item for cell in self.cells if isinstance(cell, list) for item in cell]

    @cached_property
    def values(self) -> Counter[str]:
        """`counts` without the marks for a missing value."""
        return Counter({cell: n for cell, n in self.counts.items() if not is_missing_mark(cell)})

    @cached_property
    def numbers(self) -> list[float]:
        """The sampled values, or none unless nearly all of them are numbers."""
        numbers = [_number(cell) for cell in self.cells]
        is_numeric = nearly_all(number is not None for number in numbers)
        return [number for number in numbers if number is not None] if is_numeric else []

    @property
    def filled_share(self) -> float:
        marks = self.counts.total() - self.values.total()
        return (self.filled - marks) / self.table_rows

    @property
    def unique_share(self) -> float:
        """The share of cells whose value no other has, and so the chance that the next is new."""
        return unique_share(self.values or Counter(map(str, self.cells)))

    @cached_property
    def mean_words(self) -> float:
        """In a script without spaces, two characters count as a word."""
        counts = (
            sum(len(word) / 2 if len(word) > 2 and is_unspaced(word[1]) else 1 for word in words(c))
            for c in self.cells
        )
        return fmean(counts) if self.cells else 0.0

    @property
    def is_nested(self) -> bool:
        return any(isinstance(part, dict) for part in self.cells) or any(
            isinstance(item, list | dict) for item in self.items
        )

    @property
    def is_ticked(self) -> bool:
        """Whether its cells are an `x`, or the like, in some rows and blank in the others."""
        is_partly_blank = self.filled < self.table_rows
        return is_partly_blank and self.mostly(lambda cell: cell.lower() in TICKS)

    def mostly(self, test: Callable[[str], object]) -> bool:
        """Whether nearly all cells, as text, pass the test."""
        return nearly_all(test(str(cell).strip()) for cell in self.cells)

    def is_named(self, pattern: str) -> bool:
        """Whether the name ends in these words. The last says what a column is: `agent_notes`."""
        return bool(re.search(rf"(^|_)({pattern})s?(_\d+)?$", self.key))


def profile_columns(rows: Iterable[Row]) -> dict[str, Profile]:
    columns: dict[str, Profile] = {}
    draws, count = random.Random(0), 0
    for row in rows:
        draw, count = draws.random(), count + 1
        for name in row:
            if name not in columns:
                columns[name] = Profile(name)
            columns[name].add(row, draw)
    for column in columns.values():
        column.table_rows = count
    return columns


def nearly_all(passed: Iterable[object]) -> bool:
    """All but a few odd ones, of at least one."""
    results = list(map(bool, passed))
    allowed = max(_ODD_SHARE * len(results), len(results) >= 5)
    return bool(results) and results.count(False) <= allowed


def is_one_to_one(pairs: set[tuple[str, str]]) -> bool:
    return all(len(set(side)) == len(pairs) for side in zip(*pairs, strict=True))


def unique_share(counts: Counter[str]) -> float:
    return sum(count == 1 for count in counts.values()) / max(counts.total(), 1)


def words(cell: Any) -> list[str]:
    cell = unpacked(cell)
    return [str(item) for item in cell] if isinstance(cell, list) else str(cell).split()


def _number(cell: Any) -> float | None:
    """As a regress head would read it, with either decimal mark."""
    if isinstance(cell, list | dict) or not _NUMERIC.fullmatch(str(cell).strip()):
        return None
    for mark in ".,":
        with suppress(PalmError):
            return read_number(Row({"": cell}, Source("", decimal=mark), 0), "")
    return None

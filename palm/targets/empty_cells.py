"""Whether a row with no label is a negative example, or one that nobody has annotated."""

from typing import Any

from palm.data.row import EmptyRuns, Row
from palm.errors import PalmError, suggest
from palm.targets.spelling import is_missing, unpacked

READINGS = ("negative", "unlabelled")


class EmptyCells:
    """A head's `empty` key and, where it is not set, what the training rows say of it."""

    def __init__(self, column: str, reading: str | None) -> None:
        if reading is not None and reading not in READINGS:
            raise PalmError(f"`empty` is {reading!r}. {suggest(str(reading), READINGS)}")
        self.column, self.reading = column, reading
        self.skipped = 0
        """How many training rows have the column but count as not annotated."""
        self._rows = self._blank = self._unsure = self._written_empty = 0
        self._has_strings = False
        self._runs = EmptyRuns()
        self._firsts: dict[str, Row] = {}

    def options(self) -> dict[str, str]:
        return {"empty": self.reading} if self.reading else {}

    def read(self, row: Row) -> Any:
        """The cell: `[]` for a negative example, and None for a row that is not annotated."""
        value = unpacked(row.value(self.column))
        if is_missing(value):
            # A tool that tells the two apart has left this row without a label on purpose.
            is_open = row.column(self.column) and row.coverage != "whole"
            return [] if self.reading == "negative" and is_open else None
        return None if self.reading == "unlabelled" and value in ([], ()) else value

    def observe(self, row: Row, *, has_labels: bool, blank_may_be_negative: bool = False) -> None:
        if row.column(self.column) is None:
            return
        self._rows += 1
        written = unpacked(row.value(self.column))
        self._has_strings |= isinstance(written, str) and has_labels
        self.skipped += self.read(row) is None
        if is_missing(written):
            if blank_may_be_negative and row.coverage is None:
                self._blank += 1
                self._has_strings |= written is not None
                self._firsts.setdefault("blank", row)
            return
        self._written_empty += not has_labels
        if not has_labels and row.coverage == "unsure":
            self._unsure += 1
            self._firsts.setdefault("unsure", row)
        self._runs.add(is_empty=not has_labels and row.coverage is None)
        if self._runs.length == 1:
            self._firsts["run"] = row

    def question(self) -> str | None:
        """What the user must settle before training, if the rows that were observed do not."""
        if self.reading:
            return None
        # A list can be written empty, so there a blank is no way to say that nothing applies.
        if self._has_strings and not self._written_empty and self._blank > max(1, self._rows / 100):
            return self._ask(f"{self._blank:,} of {self._rows:,} rows are blank", "blank")
        if self._unsure > max(1, (self._rows - self.skipped) / 3):
            fact = f"{self._unsure:,} of {self._rows:,} rows have nothing"
            return self._ask(fact, "unsure", " Their tool writes two kinds of row that way.")
        if self._runs.is_unlikely(at_end=True) and self._runs.length >= self._rows / 10:
            return self._ask(f"the last {self._runs.length:,} rows all have nothing", "run")
        return None

    def check(self) -> None:
        if question := self.question():
            raise PalmError(question)

    def _ask(self, fact: str, kind: str, remark: str = "") -> str:
        first = self._firsts[kind]
        return (
            f"{fact} in {self.column!r} (from {first.source.name}, {first.source.unit} "
            f"{first.line}).{remark} If no label applies to them, set the head's "
            "`empty: negative`, and they are learned as such. If nobody has annotated them, set "
            "`empty: unlabelled`, and the head skips every row that has no label."
        )

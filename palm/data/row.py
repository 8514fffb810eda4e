"""A record of a data file, which knows where it came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from palm.data.similar_warnings import merge_similar
from palm.errors import PalmError, suggest


@dataclass
class Source:
    """A file being read, and a count of all that was cut, repaired or skipped in it."""

    name: str
    unit: str = "line"
    decimal: str | None = None
    """The decimal mark of numbers written as text, where the file or the job settles it."""
    no_value: str | None = None
    """What the format writes for a word that is not annotated, such as CoNLL-U's `_`."""
    notes: dict[str, list[int]] = field(default_factory=dict)
    """For each thing that happened: how often, and the first line."""

    def note(self, what: str, line: int) -> None:
        self.notes.setdefault(what, [0, line])[0] += 1

    def warnings(self) -> list[str]:
        return merge_similar(
            f"{self.name}: {what}: {count:,} (first at {self.unit} {line})"
            for what, (count, line) in self.notes.items()
        )

    def error(self, message: str, line: int) -> PalmError:
        return PalmError(f"{self.name}, {self.unit} {line}: {message}")


class MissingColumnError(PalmError):
    by_renaming: str
    """The message for a command that has no job, in which to name another column."""

    @classmethod
    def of(cls, fact: str, name: str, key: str) -> "MissingColumnError":
        error = cls(f"{fact} Name the right one with {key}.")
        error.by_renaming = f"{fact} Rename the right one to {name!r}."
        return error


def fold(column: object) -> str:
    """A column's name without the case and spacing that differ from one save to the next."""
    return "_".join(str(column).casefold().split())


class Row(dict[str, Any]):
    """Values by column name. A value is a string, a number, a list, a mapping or None."""

    __slots__ = ("_expected", "_noted", "coverage", "line", "source")

    def __init__(self, values: Mapping[str, Any] | Any, source: Source, line: int) -> None:
        super().__init__(values)
        self.source = source
        self.line = line
        self.coverage: Literal["whole", "partial", "unsure"] | None = None
        """What a labelling tool tells: that what is not marked has no label, that only what is
        marked is known, or that it writes a row that nobody has seen just like this one."""
        self._noted: tuple[str, ...] = ()
        self._expected: tuple[str, ...] = ()

    def column(self, name: str) -> str | None:
        """This row's spelling of a column's name, or None if it has no such column."""
        if name in self:
            return name
        wanted = fold(name)
        return next((key for key in self if fold(key) == wanted), None)

    def value(self, name: str) -> Any:
        """The value of a column, or None if the row lacks it."""
        key = self.column(name)
        return None if key is None else self[key]

    def note(self, what: str) -> None:
        """Count something that the user should hear of, such as "rows cut to 128 tokens"."""
        if what in self._expected:
            at = self._expected.index(what)
            self._expected = self._expected[:at] + self._expected[at + 1 :]
        else:
            self._noted += (what,)
            self.source.note(what, self.line)

    def reread(self) -> "Row":
        """This row, for a further task or head: what another noted is not counted again."""
        self._expected = self._noted
        return self

    def error(self, message: str) -> PalmError:
        return self.source.error(message, self.line)

    def missing(self, name: str, key: str) -> PalmError:
        """The error for an absent column, which the job's `key` named."""
        hint = suggest(name, self, noun="columns")
        fact = self.error(f"there is no column {name!r}. {hint}")
        return MissingColumnError.of(str(fact), name, f"`{key}`")


class EmptyRuns:
    """Tells whether the latest rows without a label are too many in a row to be chance."""

    def __init__(self) -> None:
        self.length = 0
        self._earlier_rows = self._earlier_empty = 0

    def add(self, *, is_empty: bool) -> None:
        if is_empty:
            self.length += 1
            return
        by_chance = 0 if self.is_unlikely() else self.length
        self._earlier_empty += by_chance
        self._earlier_rows += by_chance + 1
        self.length = 0

    def is_unlikely(self, *, at_end: bool = False) -> bool:
        """A run may start at any row, so one that does not end the file takes more evidence."""
        chance = ((self._earlier_empty + 1) / (self._earlier_rows + 2)) ** self.length
        return self.length >= 10 and chance < (1e-3 if at_end else 1e-6 / (self._earlier_rows + 1))

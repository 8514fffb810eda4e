"""What the caller says about a file, and the limits that hold for every file."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from palm.data.row import fold
from palm.errors import PalmError, suggest
from palm.readers.cells import PAIR_COLUMNS, PASSAGE_COLUMNS, TEXT_COLUMNS

MAX_ROW = 4_000_000
MAX_DEPTH = 32
TOO_LONG = f"this row is over the limit of {MAX_ROW:,} characters."
TOO_DEEP = f"this row is nested deeper than the limit of {MAX_DEPTH} levels."

COLUMNS_COMMENT = re.compile(r"#\s*(global\.)?(columns|fields)\s*[=:]\s*", re.IGNORECASE)
TEXT_NAMES = frozenset((*TEXT_COLUMNS, *PAIR_COLUMNS, *PASSAGE_COLUMNS))
_USUAL_NAMES = TEXT_NAMES | {
    *("id", "idx", "index", "label", "labels", "tag", "tags", "token", "word", "class", "category"),
    *("intent", "slots", "sentiment", "score", "target"),
}
_TABLE_KEYS = ("columns", "encoding", "delimiter", "quoting", "header_line")
FORMAT_KEYS = {
    "tsv": _TABLE_KEYS,
    "csv": _TABLE_KEYS,
    "jsonl": ("columns", "encoding"),
    "json": ("columns", "encoding"),
    "parquet": (),
    "conll": ("columns", "encoding", "delimiter"),
    "conllu": ("encoding",),
    "squad": ("encoding",),
    "text": ("columns", "encoding"),
    "fasttext": ("encoding",),
    "rasa": ("encoding",),
    "parallel": ("encoding",),
}


def presuming(columns: Sequence[str]) -> str:
    return f"read with the columns {', '.join(columns)} of training; --reader sets others"


@dataclass(frozen=True)
class Tagger:
    """What a model's head knows of CoNLL files."""

    label: str
    tags: frozenset[str]
    columns: Sequence[str] = ()
    """The `reader.columns` of its training, if it had any."""

    def knows(self, cells: Sequence[str]) -> bool:
        return 2 * sum(cell in self.tags for cell in cells) > len(cells)


@dataclass
class Options:
    """The file keys of `reader`; None leaves one to detection.

    `expect` names the columns that the caller wants, its text first, to help find the header.
    `keep_blank` makes a row of each blank line of plain text or a one-column table.
    `taggers` are the heads that will read the file.
    `prefer_plain` reads a row a line, unless the file's name or content clearly says more.
    `single` names the columns whose heads take one label for a row.
    `labels` are those of the trained model that reads the file; None in training.
    """

    format: str | None = None
    columns: Sequence[str] | None = None
    encoding: str | None = None
    delimiter: str | None = None
    quoting: bool | None = None
    header_line: int | None = None
    decimal: str | None = None
    shape: str | None = None
    marks: Sequence[str] | None = None
    expect: Sequence[str] = ()
    keep_blank: bool = False
    taggers: Sequence[Tagger] = ()
    prefer_plain: bool = False
    single: Sequence[str] = ()
    labels: Collection[str] | None = None

    def __post_init__(self) -> None:
        if self.format is not None and self.format not in FORMAT_KEYS:
            hint = suggest(self.format, FORMAT_KEYS, noun="formats")
            raise PalmError(f"`reader.format` is {self.format!r}. {hint}")
        if self.delimiter in ("\\t", "tab"):
            self.delimiter = "\t"
        if self.delimiter is not None and not re.fullmatch(r'[^"\r\n]', str(self.delimiter)):
            raise self._wrong("delimiter", "one character, or `tab`")
        if self.quoting is not None and not isinstance(self.quoting, bool):
            raise self._wrong("quoting", "true or false")
        if self.header_line is not None and not (
            type(self.header_line) is int and self.header_line > 0
        ):
            raise self._wrong("header_line", "a line number, from 1 up")
        if self.decimal not in (None, ".", ","):
            raise self._wrong("decimal", '"." or ","')
        for key, names in (("columns", self.columns), ("marks", self.marks)):
            if names is not None and not (
                isinstance(names, list | tuple)
                and all(isinstance(name, str) for name in names)
                and 0 < len(names) == len(set(map(fold, names)))
            ):
                raise self._wrong(key, "a list of different names")
        if self.format is not None and (keys := self.unused_by(self.format)):
            raise PalmError(f"`reader.{keys[0]}` has no effect on {self.format} files. Remove it.")

    def unused_by(self, format: str) -> list[str]:
        given = [key for key in _TABLE_KEYS if getattr(self, key) is not None]
        return [key for key in given if key not in FORMAT_KEYS[format]]

    @cached_property
    def wanted(self) -> frozenset[str]:
        return frozenset(map(fold, (*self.expect, *(self.columns or ()))))

    def names_among(self, cells: Sequence[str]) -> int:
        """How many of these cells are names that the caller wants or that columns often have."""
        return sum(name in self.wanted or name in _USUAL_NAMES for name in map(fold, cells))

    def _wrong(self, key: str, right: str) -> PalmError:
        return PalmError(f"`reader.{key}` must be {right}, not {getattr(self, key)!r}.")

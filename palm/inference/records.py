"""Answers and mistakes as the records of a file, beside the columns that the user keeps."""

import json
import logging
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from palm.data.row import Row, fold
from palm.datasets.scoring import Scored, Wrong
from palm.errors import suggest
from palm.files.strict_json import strict_json
from palm.targets.protocols import FindsMistakes, offers
from palm.targets.target import Prediction

log = logging.getLogger(__name__)

Record = dict[str, Any]

_ANSWER_ITSELF = ("label", "labels", "value", "text")
"""The fields of an answer whose column has the head's own name."""
_TELLING_FIELDS = (("", "score"), ("", "scores"), (".tags", "spans"))
"""Pairs of a head's columns that only answers have."""
_FLOAT = re.compile(r"-?\d+\.\d{9}")
MISTAKE_COLUMNS = ("head", "line", "gold", "answer", "score", "text")


class Keeper:
    """Takes the named columns, or `all`, from rows, and keeps them clear of the `taken` names."""

    def __init__(self, columns: Sequence[str], taken: Collection[str]) -> None:
        self._columns = None if list(columns) == ["all"] else columns
        self._taken = {fold(name) for name in taken}
        self._names: dict[str, str] = {}

    def __call__(self, row: Row) -> Record:
        if not self._names:
            self._require(row)
        columns = row if self._columns is None else self._columns
        kept = {self._name(column, row): row.value(column) for column in columns}
        # Parquet has NaN for a missing number.
        return json.loads(strict_json(kept))

    def _require(self, row: Row) -> None:
        for column in self._columns or ():
            if not row.column(column):
                raise row.error(
                    f"there is no column {column!r} to keep. {suggest(column, row, noun='columns')}"
                    " If only later rows have it, use --keep all."
                )

    def _name(self, column: str, row: Row) -> str:
        if column not in self._names:
            name = column
            while self._is_taken(name) or (name != column and row.column(name)):
                name = f"input_{name}"
            if name != column:
                log.warning(f"The column {column!r} is kept as {name!r}, as its name is taken.")
            self._names[column] = name
        return self._names[column]

    def _is_taken(self, name: str) -> bool:
        under = any(f"{fold(name)}.".startswith(f"{taken}.") for taken in self._taken)
        return under or name in self._names.values()


def flat(answer: Mapping[str, Prediction]) -> Record:
    """A column for each field, such as `intent`, `intent.score` and `topics.scores.sport`."""
    columns: Record = {}
    for head, fields in answer.items():
        itself = next((key for key in _ANSWER_ITSELF if key in fields), None)
        for key, value in fields.items():
            name = head if key == itself else f"{head}.{key}"
            if isinstance(value, Mapping):
                columns |= {f"{name}.{part}": item for part, item in value.items()}
            else:
                columns[name] = value
    return columns


def is_answer(record: Mapping[str, Any], example: Mapping[str, Prediction]) -> bool:
    """Whether `predict` wrote this record of a file, nested or flat.

    It has the fields of some head's `example` answer, or those by which any model's is known.
    """
    nested = {key: value for key, value in record.items() if isinstance(value, dict)}
    columns = {key: value for key, value in record.items() if key not in nested} | flat(nested)
    if any("guess" in fold(column) for column in columns):
        return False  # It is from `pick`, and the user may have labelled it.
    for head, fields in example.items():
        if (own := flat({head: fields}).keys()) != {head}:
            if own and own <= columns.keys():
                return True
        # A lone column of numbers is as in training data, but for having all of a float's digits.
        elif nested.get(head, {}).keys() == fields.keys() or _FLOAT.match(str(record.get(head))):
            return True
    return any(
        f"{head}{first}" in columns and field.partition(".")[0] == second
        for head, _, field in (str(column).partition(".") for column in columns)
        for first, second in _TELLING_FIELDS
    )


def is_mistake(record: Mapping[str, Any]) -> bool:
    """Whether this record of a file is one that `evaluate --mistakes` wrote."""
    return tuple(record)[:5] == MISTAKE_COLUMNS[:5]


def mistake_records(scored: Mapping[str, Scored], keep: Sequence[str]) -> Iterator[Record]:
    """Head by head, the most confident first; those with no score follow, the largest first."""
    sizes = {
        h: one.target.mistake_size for h, one in scored.items() if offers(one.target, FindsMistakes)
    }
    kept = Keeper(keep, {*MISTAKE_COLUMNS, "text_pair", *sizes.values()} - {"confidence"})
    for head, of_head in scored.items():
        if head not in sizes:
            log.warning(f"Head {head!r} lists no mistakes, as its target has no `mistake_size`.")
        for wrong in sorted(of_head.mistakes, key=lambda w: (-(w.score or 0), -w.mistake.size)):
            described = _described(wrong, sizes[head])
            yield {"head": head, "line": wrong.row.line, **described, **kept(wrong.row)}


def _described(wrong: Wrong, measure: str) -> Record:
    size, texts, gold, given = wrong.mistake
    sides = wrong.values or (" | ".join(gold), " | ".join(given))
    record: Record = {"gold": sides[0], "answer": sides[1], "score": wrong.score}
    if measure != "confidence":
        record[measure] = size
    return record | dict(zip(("text", "text_pair"), texts, strict=False))

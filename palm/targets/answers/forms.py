"""The ways in which files give answers, and where an answer stands in its passage."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from palm.data.row import Row
from palm.targets.spelling import is_missing, shown, unpacked, whole_number


class Given(NamedTuple):
    text: str
    start: int | None


def read_answers(row: Row, column: str) -> list[Given] | None:
    """A row's answers: none if it is unanswerable, and None if it is not annotated."""
    cell = row.value(column)
    if is_missing(cell):
        return None
    value = unpacked(cell)
    if isinstance(cell, str) and isinstance(value, list) and value and type(value[0]) is int:
        value = cell  # An answer such as "[12]".
    if isinstance(value, Mapping) and isinstance(texts := value.get("text"), list | tuple):
        starts = value.get("answer_start") or [None] * len(texts)
        if not isinstance(starts, list | tuple) or len(starts) != len(texts):
            raise row.error(f"{column!r} must have one `answer_start` for each `text`.")
        value = [{"text": t, "answer_start": s} for t, s in zip(texts, starts, strict=True)]
    elif isinstance(value, Mapping):
        value = [value]
    elif not isinstance(value, list | tuple):
        value = [{"text": value, "answer_start": row.value("answer_start")}]
    answers = [_read_one(item, row, column) for item in value]
    return [answer for answer in answers if answer.text]


def locate(answer: Given, passage: str, row: Row) -> tuple[int, int] | None:
    """The answer's characters, or None if neither its offset nor its text settles them."""
    text, start = answer
    if start is not None and start >= 0 and passage.startswith(text, start):
        return start, start + len(text)
    places = [found.start() for found in re.finditer(re.escape(text), passage)]
    places = [at for at in places if _stands_alone(passage, at, at + len(text))] or places
    if not places:
        row.note("answers that are not in their passage, scored but not trained on")
        return None
    if start is not None and len(places) > 1:
        row.note("answers with a wrong offset and several places, scored but not trained on")
        return None
    if start is not None:
        row.note("answers with a wrong offset, repaired by their text")
    elif len(places) > 1:
        row.note("answers with no offset and several places, taken at the first")
    return places[0], places[0] + len(text)


def _read_one(item: Any, row: Row, column: str) -> Given:
    text, start = item, None
    if isinstance(item, Mapping):
        text, start = item.get("text"), item.get("answer_start", item.get("start"))
    offset = whole_number(start)
    if not isinstance(text, str | int | float) or (offset is None and not is_missing(start)):
        raise row.error(
            f"{shown(item)} in {column!r} is no answer. Write its text, or a mapping with `text` "
            "and `answer_start`, a whole number."
        )
    text = str(text)
    if offset is not None and offset >= 0:
        offset += len(text) - len(text.lstrip())
    return Given(text.strip(), offset)


def _stands_alone(passage: str, start: int, end: int) -> bool:
    """Whether it is no part of a longer word, in scripts where ASCII letters show that."""
    neighbours = passage[max(start - 1, 0) : start] + passage[end : end + 1]
    return not any(character.isascii() and character.isalnum() for character in neighbours)

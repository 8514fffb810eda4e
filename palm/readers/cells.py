"""Which of a row's columns hold its text, and that text as a string or a list of words."""

import math
from collections.abc import Collection, Iterable
from numbers import Real
from typing import Any

from palm.data.row import Row, fold

Text = str | list[str]

TEXT_COLUMNS = (
    *("text", "tokens", "text_a", "sentence", "words", "sentence1", "premise", "question1"),
    *("query", "question", "utterance", "content", "review", "comment", "message", "tweet"),
    "tokenized_text",
)
WORD_COLUMNS = ("tokens", "words", *TEXT_COLUMNS)
QUESTION_COLUMNS = ("question", "query", "text", "text_a")
SECOND_COLUMNS = ("text_pair", "text_b", "sentence2", "hypothesis", "question2")
PAIR_COLUMNS = (*SECOND_COLUMNS, "passage", "document", "context", "positive", "answer")
PASSAGE_COLUMNS = ("context", "passage", "paragraph", "text_pair", "text_b", "text")

_ID_COLUMNS = ("", "id", "idx", "index", "qid")


def first_column(row: Row, names: Iterable[str], taken: Collection[str | None]) -> str | None:
    """The row's spelling of the first of these names that it has and that is not `taken`."""
    free = _free(row, taken)
    return next((free[name] for name in names if name in free), None)


def only_column(row: Row, taken: Collection[str | None]) -> str | None:
    """The one column that is neither `taken` nor an id, if there is just one."""
    free = [column for name, column in _free(row, taken).items() if name not in _ID_COLUMNS]
    return free[0] if len(free) == 1 and isinstance(row[free[0]], str | list) else None


def read_text(row: Row, column: str) -> Text:
    """A cell's text. An empty one is counted, since it is seldom meant."""
    value = row[column]
    text: Text
    if isinstance(value, str):
        text = value
    elif isinstance(value, list | tuple):
        text = [word if isinstance(word, str) else _number(word, row, column) for word in value]
    elif value is None or (isinstance(value, float) and math.isnan(value)):
        text = ""
    else:
        text = _number(value, row, column)
    if not text:
        row.note(f"rows with an empty {column!r}")
    return text


def as_string(text: Text) -> str:
    return text if isinstance(text, str) else " ".join(text)


def _free(row: Row, taken: Collection[str | None]) -> dict[str, str]:
    others = {fold(name) for name in taken if name}
    return {fold(column): column for column in row if fold(column) not in others}


def _number(value: Any, row: Row, column: str) -> str:
    if not isinstance(value, Real):
        found = "null" if value is None else f"a {type(value).__name__}"
        raise row.error(
            f"{column!r} must hold a text or a list of words, but there is {found} in it."
        )
    return str(value).lower() if isinstance(value, bool) else str(value)

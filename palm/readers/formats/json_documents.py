"""JSON that is not a row a line: an array, an object around one, or SQuAD; an item at a time."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from palm.data.row import Row, Source
from palm.errors import PalmError
from palm.readers.formats.json_values import (
    WRAPPER_KEYS,
    as_row,
    explain,
    mend_surrogates,
    parse,
)
from palm.readers.formats.options import MAX_ROW, TOO_LONG, Options
from palm.readers.formats.stream import Text

_GAP = re.compile(r"(?:\s+|//[^\n]*)*")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD]")


def read_json(text: Text, source: Source, options: Options) -> Iterator[Row]:
    source.unit = "item"
    cursor = _Cursor(text, source)
    for number, value in enumerate(cursor.items(inner=()), 1):
        row = as_row(value, source, number, options)
        if number == 1 and row and all(isinstance(c, dict) and "0" in c for c in row.values()):
            raise row.error('this is a table by columns. Save it with orient="records".')
        yield mend_surrogates(row) if cursor.has_surrogates else row


def read_squad(text: Text, source: Source, options: Options) -> Iterator[Row]:
    source.unit = "question"
    cursor = _Cursor(text, source)
    number = 0

    # Some sets put all their paragraphs in one article, so articles are never held whole.
    for paragraph in cursor.items(inner=["paragraphs"]):
        questions = paragraph.get("qas") if isinstance(paragraph, dict) else None
        if not isinstance(questions, list) or not all(isinstance(one, dict) for one in questions):
            problem = "SQuAD has `paragraphs`, each with a list of objects named `qas`."
            raise source.error(f"{problem} Add them, or set `reader.format: json`.", number + 1)
        for question in questions:
            number += 1
            row = Row({"id": question.get("id", str(number))}, source, number)
            for key, holder in (("question", question), ("context", paragraph)):
                if key not in holder:
                    raise row.error(f"{row['id']!r} has no {key!r}. Add it.")
                row[key] = holder[key]
            if question.get("is_impossible") in (True, "true", "True", "TRUE"):
                row["answers"] = []
            elif "answers" in question:
                row["answers"] = question["answers"]
            yield mend_surrogates(row) if cursor.has_surrogates else row


class _Cursor:
    """Walks the outer brackets itself, so that only one item is ever parsed and held."""

    def __init__(self, text: Text, source: Source) -> None:
        self._chunks = iter(text)
        self._name = source.name
        self._buffer, self._at, self._line = "", 0, 1
        self.has_surrogates = False

    def items(self, inner: Sequence[str]) -> Iterator[Any]:
        """The file's items or, of those with a list under an `inner` key, that list's items."""
        while sign := self._peek():
            if sign == "[":
                yield from self._array(inner)
            elif sign == "{":
                yield from self._object((*WRAPPER_KEYS, *inner), inner)
            else:
                yield self._value()
            self._take(",")

    def _array(self, inner: Sequence[str]) -> Iterator[Any]:
        self._take("[")
        while not self._take("]"):
            if inner and self._peek() == "{":
                yield from self._object(inner, ())
            else:
                yield self._value()
            if self._peek() != "]":
                self._expect(",")

    def _object(self, wrappers: Sequence[str], inner: Sequence[str]) -> Iterator[Any]:
        """The items of an object that wraps them; any other object is itself an item."""
        self._take("{")
        values: dict[str, Any] = {}
        wraps = False
        while not self._take("}"):
            key = self._value()
            if not isinstance(key, str) or key in values:
                raise self._error(f"the key {str(key)[:60]!r} is repeated or not in quotes.")
            self._expect(":")
            # Annotating tools for spaCy list their `classes`, and then the [text, {...}] pairs.
            pairs = key == "annotations" and list(values) == ["classes"] and self._peek() == "["
            if pairs or (key in wrappers and self._opens_objects()):
                wraps = True
                yield from self._array(inner)
            else:
                values[key] = self._value()
            if self._peek() != "}":
                self._expect(",")
        if not wraps:
            yield values

    def _opens_objects(self) -> bool:
        if self._peek() != "[":
            return False
        if len(self._buffer) - self._at < 1000:
            self._extend()
        return re.match(r"\[\s*[{\]]", self._buffer[self._at : self._at + 1000]) is not None

    def _value(self) -> Any:
        self._peek()
        while True:
            too_long = len(self._buffer) - self._at > MAX_ROW
            try:
                value, end = parse(self._buffer, self._at)
            except json.JSONDecodeError as error:
                # An error at the end of the buffer may only mean that the value goes on.
                cut = error.msg.startswith("Unterminated") or len(self._buffer) - error.pos < 16
                if cut and too_long:
                    raise self._error(f"{TOO_LONG} Split it, or use JSON Lines.") from None
                if cut and self._extend():
                    continue
                raise self._error(explain(error), error.pos) from None
            except ValueError as error:
                raise self._error(explain(error)) from None
            if end - self._at > MAX_ROW:
                raise self._error(f"{TOO_LONG} Split it, or use JSON Lines.")
            if len(self._buffer) - end > 16 or not self._extend():
                self._at = end
                return value

    def _peek(self) -> str:
        """The next character that is no space or comment; empty at the end of the file."""
        while True:
            gap = _GAP.match(self._buffer, self._at)
            end = gap.end() if gap else self._at
            if end - self._at > MAX_ROW:
                raise self._error(TOO_LONG)
            if end < len(self._buffer) - 1 or not self._extend():
                self._at = end
                return self._buffer[end : end + 1]

    def _take(self, sign: str) -> bool:
        found = self._peek() == sign
        self._at += found
        return found

    def _expect(self, sign: str) -> None:
        if not self._take(sign):
            raise self._error(
                explain(json.JSONDecodeError(f"Expecting {sign!r}", self._buffer, self._at))
            )

    def _extend(self) -> bool:
        chunk = next(filter(None, self._chunks), None)
        if chunk is None:
            return False
        self._line += self._buffer.count("\n", 0, self._at)
        self._buffer, self._at = self._buffer[self._at :] + chunk, 0
        self.has_surrogates |= _SURROGATE_ESCAPE.search(self._buffer) is not None
        return True

    def _error(self, problem: str, at: int | None = None) -> PalmError:
        line = self._line + self._buffer.count("\n", 0, self._at if at is None else at)
        return PalmError(f"{self._name}, line {line}: {problem}")

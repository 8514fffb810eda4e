"""JSON Lines, JSON arrays, objects around an array, and SQuAD; a row at a time."""

import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import chain
from typing import Any

import ijson

from palm.data.row import Row, Source
from palm.errors import PalmError
from palm.readers.formats.json_values import (
    WRAPPER_KEYS,
    Unreadable,
    as_row,
    explain,
    mend_surrogates,
    parse,
    unique_keys,
)
from palm.readers.formats.options import MAX_DEPTH, MAX_ROW, TOO_DEEP, TOO_LONG, Options
from palm.readers.formats.stream import Lines, Text

Event = tuple[str, Any]
_END_OF_LIST, _END_OF_OBJECT = ("end_array", None), ("end_map", None)
# Python's json module writes two things that ijson cannot read: NaN, and half of an emoji.
_NAN = re.compile(r'(?<=[^\\\s,:\[{]"): ?NaN\b')
_ESCAPE = re.compile(r"\\\\|\\ud[89ab]..\\ud[c-f]..|(?P<half>\\ud[89a-f]..)", re.IGNORECASE)


def read_json_lines(text: Text, source: Source, options: Options) -> Iterator[Row]:
    lines = Lines(text, source)
    for line in lines:
        line = line.strip().lstrip("\ufeff")
        if not line or line.startswith(("//", "#")):
            source.note("comments skipped" if line else "blank rows skipped", lines.number)
            continue
        # Files joined without a final line end have two rows on a line.
        while line:
            try:
                value, end = parse(line)
            except ValueError as error:
                raise source.error(explain(error), lines.number) from None
            row = as_row(value, source, lines.number, options)
            yield mend_surrogates(row) if "\\ud" in line or "\\uD" in line else row
            line = line[end:].lstrip(", \t")


def read_json(text: Text, source: Source, options: Options) -> Iterator[Row]:
    source.unit = "item"
    for number, value in enumerate(_Document(text, source).items(inner=()), 1):
        if value is None:  # As annotating tools for spaCy write a text that was skipped.
            source.note("null items skipped", number)
            continue
        row = as_row(value, source, number, options)
        if number == 1 and row and all(isinstance(c, dict) and "0" in c for c in row.values()):
            raise row.error('this is a table by columns. Save it with orient="records".')
        yield row


def read_squad(text: Text, source: Source, options: Options) -> Iterator[Row]:
    source.unit = "question"
    number = 0

    # Some sets put all their paragraphs in one article, so articles are never held whole.
    for paragraph in _Document(text, source).items(inner=["paragraphs"]):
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
            yield row


class _Document:
    """Finds a file's items among ijson's events, so that only one is ever held."""

    def __init__(self, text: Text, source: Source) -> None:
        self._source = source
        self._line, self._items, self._item_size = 1, 0, 0
        self._events: Iterator[Event] = ijson.basic_parse(
            ijson.from_iter(self._pieces(text)), multiple_values=True, allow_comments=True
        )

    def items(self, inner: Sequence[str]) -> Iterator[Any]:
        """The file's items or, of those with a list under an `inner` key, that list's items."""
        try:
            for event in self._events:
                for item in self._unwrap(event, (*WRAPPER_KEYS, *inner), inner):
                    self._items, self._item_size = self._items + 1, 0
                    yield item
        except ijson.JSONError as error:
            said = str(error).split("\n")[0].rstrip(".")
            fix = "Check the quotes, commas and brackets, and write null, true and false."
            fix = "Is the file cut off?" if "EOF" in said else fix
            problem = f"this is not valid JSON ({said}). {fix}"
            raise PalmError(f"{self._source.name}, line {self._line}: {problem}") from None
        except ValueError as error:
            raise PalmError(f"{self._source.name}, line {self._line}: {explain(error)}") from None

    def _unwrap(self, event: Event, wrappers: Sequence[str], inner: Sequence[str]) -> Iterator[Any]:
        """The items of a list, or of an object that wraps one. Anything else is itself an item."""
        if event[0] == "start_array":
            yield from self._listed(self._until(_END_OF_LIST), inner)
            return
        if event[0] != "start_map":
            yield self._value(event)
            return
        pairs, wraps = list[tuple[str, Any]](), False
        for _, key in self._until(_END_OF_OBJECT):
            if (event := next(self._events))[0] != "start_array":
                pairs.append((key, self._value(event, 2)))
                continue
            rest = self._until(_END_OF_LIST)
            first = next(rest, None)
            starts = chain([first], rest) if first else ()
            # Annotating tools for spaCy list their `classes`, and then the [text, {...}] pairs.
            is_spacy = key == "annotations" and [name for name, _ in pairs] == ["classes"]
            if is_spacy or (key in wrappers and (not first or first[0] == "start_map")):
                wraps = True
                yield from self._listed(starts, inner)
            else:
                pairs.append((key, [self._value(start, 3) for start in starts]))
        if not wraps:
            yield unique_keys(pairs)

    def _listed(self, starts: Iterable[Event], inner: Sequence[str]) -> Iterator[Any]:
        for start in starts:
            if inner and start[0] == "start_map":
                yield from self._unwrap(start, inner, ())
            else:
                yield self._value(start)

    def _value(self, event: Event, depth: int = 1) -> Any:
        kind, value = event
        if not kind.startswith("start"):
            return float(value) if isinstance(value, Decimal) else value
        if depth > MAX_DEPTH:
            raise Unreadable(TOO_DEEP)
        if kind == "start_array":
            return [self._value(item, depth + 1) for item in self._until(_END_OF_LIST)]
        keys = self._until(_END_OF_OBJECT)
        return unique_keys([(key, self._value(next(self._events), depth + 1)) for _, key in keys])

    def _until(self, end: Event) -> Iterator[Event]:
        return iter(self._events.__next__, end)

    def _pieces(self, text: Text) -> Iterator[bytes]:
        """A line at a time, as ijson does not say where an error is."""
        held = ""
        for chunk in chain(text, [None]):
            self._item_size += len(chunk or "")
            if self._item_size > MAX_ROW:
                raise Unreadable(f"{TOO_LONG} Split it, or use JSON Lines.")
            # Cut after a comma, so that no word or escape is cut.
            held += chunk or ""
            end = held.rfind(",") + 1 if chunk is not None else len(held)
            ready, held = _NAN.sub(": null", held[:end]), held[end:]
            for line in _ESCAPE.sub(self._whole_character, ready).encode().splitlines(True):
                yield line
                self._line += line.endswith(b"\n")

    def _whole_character(self, escape: re.Match[str]) -> str:
        if not escape["half"]:
            return escape[0]
        self._source.note("halves of a surrogate pair, replaced by U+FFFD", self._items + 1)
        return "\ufffd"

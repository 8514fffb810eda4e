"""One JSON value: parsed strictly where leniency would lose data, and made a row."""

import json
import re
from typing import Any

from palm.data.row import Row, Source
from palm.errors import PalmError
from palm.readers.formats.options import MAX_DEPTH, TOO_DEEP, Options

_SURROGATE = re.compile("[\ud800-\udfff]")
# A list of objects under one of these top-level keys is the file's rows.
WRAPPER_KEYS = ("data", "rows", "records", "examples", "items")
_FIXES = (
    (r"'", "JSON takes double quotes: write the file with json.dumps, not str or print."),
    (r"[“”‘’]", "Replace the curly quotes with straight ones."),
    (r"True|False|None|nan", "JSON spells these true, false and null."),
    (r",?\s*[\]}]", "Remove the comma before the bracket, or add the missing value."),
    (r"//|/\*|#", "JSON has no comments: remove it."),
    (r"\\", "Write a backslash twice."),
    (r"\s*\Z", "The row ends too early: is the file cut off?"),
)


class Unreadable(ValueError):
    """Valid JSON that cannot be a row."""


class Unnamed(PalmError):
    """A row that is a list, whose values have no names."""

    width: int


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise Unreadable(f"the key {key[:60]!r} is given twice. Keep one.")
            seen.add(key)
    return values


_DECODER = json.JSONDecoder(object_pairs_hook=unique_keys, strict=False)


def parse(text: str, start: int = 0) -> tuple[Any, int]:
    """The value at `start` and where it ends. Raises ValueError, which `explain` words."""
    try:
        value, end = _DECODER.raw_decode(text, start)
    except RecursionError:
        raise Unreadable(TOO_DEEP) from None
    if text.count("[", start, end) + text.count("{", start, end) > MAX_DEPTH:
        _check_depth(value)
    return value, end


def explain(error: ValueError) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return str(error) if isinstance(error, Unreadable) else "a number has too many digits."
    near = error.doc[error.pos : error.pos + 30]
    usual = "Check the quotes, commas and brackets."
    fix = next((fix for sign, fix in _FIXES if re.match(sign, near)), usual)
    return f"this is not valid JSON ({error.msg.removesuffix(' at')} at {near!r}). {fix}"


def _check_depth(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH):
        inner = (one.values() if isinstance(one, dict) else one for one in level)
        level = [item for items in inner for item in items if isinstance(item, list | dict)]
    if level:
        raise Unreadable(TOO_DEEP)


def as_row(value: Any, source: Source, line: int, options: Options) -> Row:
    if isinstance(value, dict):
        return Row(value, source, line)
    if isinstance(value, str):
        return Row({"text": value}, source, line)
    if isinstance(value, list) and options.columns and len(value) == len(options.columns):
        return Row(zip(options.columns, value, strict=True), source, line)
    if isinstance(value, list) and list(map(type, value)) == [str, dict]:  # As spaCy's are.
        return Row({"text": value[0], **value[1]}, source, line)
    if isinstance(value, list):
        problem = f"this row is a list of {len(value)} values. Name each in `reader.columns`."
        error = Unnamed(*source.error(problem, line).args)
        error.width = len(value)
        raise error
    raise source.error(
        f'a row is an object, as in {{"text": "..."}}, not {json.dumps(value)}.', line
    )


def mend_surrogates(row: Row) -> Row:
    """Replace the half of an emoji that is left where a text was cut; no tokenizer takes it."""
    text, count = _SURROGATE.subn("\ufffd", json.dumps(row, ensure_ascii=False))
    if not count:
        return row
    row.note("rows with half of a surrogate pair, replaced by U+FFFD")
    return Row(json.loads(text), row.source, row.line)

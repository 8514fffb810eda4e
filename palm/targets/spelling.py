"""The ways in which files write one label, one number or one list."""

import math
import re
import reprlib
import unicodedata
from numbers import Integral, Real
from typing import Any

import numpy as np

from palm.data.row import Row
from palm.readers.formats.list_cells import read_literal

_WHOLE = re.compile(r"(-?[0-9]+)([.,])0+")
_DIGITS = re.compile(r"([0-9]{1,100})")
_GROUPING = {".": ", '\u00a0\u202f", ",": ". '\u00a0\u202f"}
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{grouping}][0-9]{{3}})+)(?:[{mark}][0-9]*)?"
        rf"|[{mark}][0-9]+)(?:[eE][+-]?[0-9]+)?"
    )
    for mark, grouping in _GROUPING.items()
}
_TO_PLAIN = {mark: str.maketrans(mark, ".", grouping) for mark, grouping in _GROUPING.items()}

_MISSING_MARK = re.compile(
    r"n/?a|n\.a\.?|<na>|nan|null|none|nil|missing|unknown|\\n|[-–—?.]+|#(?:n/[abd]|nv|н/д)|#[a-z/0]+[!?]",
    re.IGNORECASE,
)

_short = reprlib.Repr()
_short.maxstring = 60
shown = _short.repr
"""A user's value for a message: quoted, escaped and of bounded length."""


def is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def is_missing_mark(value: Any) -> bool:
    """Whether a cell is `N/A` or its like, which is no number but may name a class."""
    if isinstance(value, str):
        return _MISSING_MARK.fullmatch(value.strip()) is not None
    return isinstance(value, float | np.floating) and math.isnan(value)


def spell_label(value: Any, decimal: str | None = None) -> str | None:
    """The one name of a label, or None if the value can be none.

    `1.0` is `1`, as spreadsheets and pandas turn one into the other. `01` and `1.10` may be codes,
    so they stay.
    """
    if isinstance(value, str):
        name = value.strip()
        whole = name.endswith("0") and _WHOLE.fullmatch(name)
        return whole[1] if whole and whole[2] in (".", decimal) else name or None
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, Integral):
        return str(value)
    if isinstance(value, Real) and math.isfinite(value):
        return str(int(float(value))) if float(value).is_integer() else str(value)
    return None


def loosely(label: str) -> str:
    """What is left of a label without case, spacing and Unicode's variant forms."""
    return "".join(unicodedata.normalize("NFKC", label).casefold().split())


def as_words(label: str) -> str:
    """A label such as `card_arrival` or `PlayMusic` as a text."""
    return re.sub(r"[_./-]+|(?<=[a-z])(?=[A-Z])", " ", label)


def natural_order(label: str) -> tuple[Any, ...]:
    """A sort key: numbers first and by value, then names, with `B2` before `B10`."""
    if values := _readings(label, ".") or _readings(label, ","):
        return 0, values[0], label
    parts = _DIGITS.split(label.casefold())
    return 1, [int(part) if at % 2 else part for at, part in enumerate(parts)], label


def read_number(row: Row, column: str) -> float | None:
    """A cell's finite number, or None if the cell is missing."""
    value = row.value(column)
    if is_missing(value):
        return None
    if is_missing_mark(value):
        row.note(f"rows with a mark such as N/A in {column!r}, taken as having no value")
        return None
    number = math.nan
    if isinstance(value, str):
        number = _parse_number(value.strip().replace("\u2212", "-"), row, column)
    elif isinstance(value, Real) or hasattr(value, "as_integer_ratio"):  # Parquet has decimals.
        number = float(value) if abs(value) < 1e300 else math.inf
    if not abs(number) < 1e100:
        raise row.error(
            f"{column!r} must hold a finite number, not {shown(value)}. "
            "Leave the cell empty, or null, for a row that has no value."
        )
    return number


def unpacked(value: Any) -> Any:
    """The list or mapping that a table's cell spells in JSON or Python; else the value itself."""
    return value.tolist() if isinstance(value, np.ndarray) else read_literal(value)


def whole_number(value: Any) -> int | None:
    """An offset, however the file spells it."""
    if type(value) is int:
        return value
    name = spell_label(value) or ""
    return int(name) if re.fullmatch(r"-?[0-9]{1,18}", name) else None


def _readings(text: str, marks: str) -> list[float]:
    return [float(text.translate(_TO_PLAIN[m])) for m in marks if _NUMBER[m].fullmatch(text)]


def _parse_number(text: str, row: Row, column: str) -> float:
    mark = row.source.decimal
    if mark is None and "," not in text:
        mark = "."
    values = _readings(text, mark or ".,")
    if len(values) == 1:
        return values[0]
    if values:
        raise row.error(
            f"{shown(text)} in {column!r} can be {values[0]:g} or {values[1]:g}. "
            'Set `reader.decimal` to the decimal mark, "." or ",".'
        )
    if row.source.decimal and _readings(text, ".,"):
        raise row.error(
            f"{shown(text)} in {column!r} is no number where the decimal mark is {mark!r}. "
            "Fix it, or set `reader.decimal` to the other mark."
        )
    return math.nan

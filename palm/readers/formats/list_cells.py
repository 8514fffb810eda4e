"""A list in a table's cell, as pandas writes Python's and NumPy's. NumPy's have no commas."""

import ast
import json
import re
import warnings
from collections.abc import Collection
from typing import Any

from palm.data.row import Row, fold

MAX_LITERAL = 1_000_000
"""The most characters of a cell that is tried as a Python literal, whose parser is costly."""

_ITEM = re.compile(r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*"|-?\d+(?:\.\d*)?(?![\d.])""")
_LIST = re.compile(rf"\[\s*(?:(?:{_ITEM.pattern})(?:\s*,\s*|\s+|(?=\])))*\]")


def read_literal(cell: Any) -> Any:
    """The list or mapping that a cell spells in JSON or Python; else the cell itself."""
    text = cell.strip() if isinstance(cell, str) else ""
    if text[:1] + text[-1:] not in ("[]", "{}"):
        return cell
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        pass
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            parsed = ast.literal_eval(text) if len(text) <= MAX_LITERAL else None
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return cell
    return parsed if isinstance(parsed, list | dict) else cell


def read_list(cell: str) -> list[Any] | None:
    """The strings and numbers of such a cell; None for any other."""
    if not _LIST.fullmatch(cell.strip()):
        return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Of an unknown escape.
            return ast.literal_eval(f"[{','.join(_ITEM.findall(cell))}]")
    except (ValueError, SyntaxError):
        return None


def unpack_lists(row: Row, texts: Collection[str]) -> None:
    """Make lists of a text's words, and of NumPy's arrays. Heads read other lists themselves."""
    for column, cell in row.items():
        if isinstance(cell, str) and cell.lstrip().startswith("[") and (items := read_list(cell)):
            if fold(column) in texts:
                row[column] = items if isinstance(items[0], str) else cell
            elif len(items) > 1 and "," not in _ITEM.sub("", cell):
                row[column] = items

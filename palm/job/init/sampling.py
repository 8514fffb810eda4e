"""A file's first rows, and the keys of a reader that make ordinary rows of them."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from palm.data.row import Row, Source
from palm.errors import PalmError
from palm.job.init.columns import FIRST_ROWS, guess_marks, name_columns
from palm.job.init.label_names import names_beside
from palm.readers.formats import detect_format, huggingface, read_rows
from palm.readers.formats.json_values import Unnamed
from palm.readers.formats.options import Options
from palm.readers.formats.quoting import Record, split_quoted
from palm.readers.formats.shapes import AS_WRITTEN, SHAPES, guess_shape
from palm.readers.formats.tables import NoHeader
from palm.targets.spelling import unpacked

_STEP = 20


class Sample(NamedTuple):
    rows: list[Row]
    keys: dict[str, Any]
    heads: Collection[str] | None
    """The columns that may hold annotations, if the way they are written tells."""


def sample(file: Path, others: Sequence[Path], given: Mapping[str, Any]) -> Sample:
    """`others` are the task's dev and test files, and `given` the user's own keys."""
    keys = dict(given)
    if not keys.keys() & {"columns", "header_line"}:
        keys = _headless_keys(file, keys) | keys
    written = _read(file, keys | {"shape": AS_WRITTEN, "marks": None})
    name = keys.get("shape") or guess_shape(written) or _hugging_face(file, written, others, keys)
    if name in SHAPES and SHAPES[name].likely:
        keys["shape"] = name
    rows = _read(file, keys)
    heads = SHAPES[name].heads if name else None
    if not (heads or "marks" in keys) and (marks := guess_marks(rows)):
        known = names_beside(file, None)
        keys["marks"] = known if marks[0] == "0" and len(known) == len(marks) else marks
        rows = _read(file, keys)
    if "marks" in keys:
        return Sample(rows, keys, rows[0].keys() - set(keys["marks"]))
    return Sample(rows, keys, heads(written) if heads else None)


def _read(file: Path, keys: Mapping[str, Any]) -> list[Row]:
    stream = read_rows(Source(str(file)), **keys)
    rows = list(islice(stream, FIRST_ROWS))
    # A file may be sorted by its labels, so rows from further on are seen too.
    rows += islice(stream, 0, FIRST_ROWS * _STEP, _STEP)
    for column in {column for row in rows for column in row}:
        cells = [(row, unpacked(row[column])) for row in rows if row.get(column) not in (None, "")]
        if all(isinstance(value, list | dict) for _, value in cells):
            for row, value in cells:
                row[column] = value
    return rows


def _hugging_face(
    file: Path, written: list[Row], others: Sequence[Path], keys: Mapping[str, Any]
) -> str | None:
    """Its shape, if that names the labels or if a test file's are all hidden as -1."""
    shaped = {**keys, "shape": huggingface.NAME}
    if written[0].source.unit == "row" and _read(file, shaped) != written:
        return huggingface.NAME
    if "-1" not in _labels(written):
        for other in others:
            with suppress(PalmError):  # It is for `palm check` to judge those files.
                if _labels(_read(other, keys)) == {"-1"}:
                    return huggingface.NAME
    return None


def _labels(rows: list[Row]) -> set[str]:
    return {str(row.value("label")).removesuffix(".0") for row in rows}


def _headless_keys(file: Path, keys: Mapping[str, Any]) -> dict[str, Any]:
    """Names for the columns of a table that has no header."""
    plain = {**keys, "shape": AS_WRITTEN, "marks": None}
    found: dict[str, Any] = {}
    try:
        rows = _read(file, plain)
    except Unnamed as error:
        width = error.width
    except NoHeader as error:
        width = error.width
        if not {".tsv", ".csv"} & set(file.suffixes) and error.delimiter != "\n":
            found = {"delimiter": error.delimiter}
    else:
        format = keys.get("format") or ("encoding" not in keys and detect_format(file))
        if format == "text" and "format" not in keys and (mark := _label_delimiter(rows)):
            found, width = {"delimiter": mark}, 2
        elif format in ("tsv", "csv") and _header_is_a_row(rows):
            width = len(rows[0])
        else:
            return {}
    found["columns"] = [f"column_{number}" for number in range(1, width + 1)]
    return found | {"columns": name_columns(_read(file, plain | found))}


def _label_delimiter(rows: list[Row]) -> str | None:
    """The mark that divides every line into a text and one of a few words."""
    for mark in ";|,@":
        lines = [(split_quoted(row["text"], iter(()), mark) or Record([], 1)).cells for row in rows]
        if all(len(cells) == 2 for cells in lines):
            for side in map(set, zip(*lines, strict=True)):
                if 1 < len(side) <= len(rows) / 4 and not any(" " in cell for cell in side):
                    return mark
    return None


def _header_is_a_row(rows: list[Row]) -> bool:
    """Whether no name is a usual one, and one is a phrase as long as the texts below it."""
    return not Options().names_among(list(rows[0])) and any(
        re.search(r"\S+ \S+ \S+|[\u3040-\u9fff]{6}", name)
        and 2 * len(name) > median(len(row[name]) for row in rows) > 6
        for name in rows[0]
    )

"""Finding the reader's keys that make ordinary rows of a file, from its first rows."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from palm.data.row import Row, Source, fold
from palm.datasets.scoring import chunks
from palm.errors import PalmError
from palm.job.init.columns import text_candidates
from palm.job.init.heads import FURTHER_TEXT, Head, suit
from palm.job.init.label_names import names_beside
from palm.job.init.metadata import metadata, metadata_by_values
from palm.job.init.profile import profile_columns, words
from palm.readers.formats import detect_format, huggingface, read_rows
from palm.readers.formats.json_values import Unnamed
from palm.readers.formats.marks import as_mark
from palm.readers.formats.options import Options
from palm.readers.formats.quoting import Record, split_quoted
from palm.readers.formats.shapes import AS_WRITTEN, SHAPES, guess_shape
from palm.readers.formats.tables import REPEATED_NAME, NoHeader
from palm.targets.spelling import is_missing_mark

_FIRST_ROWS = 1000
_YES_OR_NO = re.compile(r"y(es)?|no?", re.IGNORECASE)


class Layout(NamedTuple):
    keys: dict[str, Any]
    """The reader's file keys."""
    annotations: Collection[str] | None
    """The columns that may hold labels, if the way that they are written tells."""


def find_layout(file: Path, others: Sequence[Path], given: Mapping[str, Any]) -> Layout:
    """`others` are the task's dev and test files, and `given` the user's own keys."""
    keys = dict(given)
    if not keys.keys() & {"columns", "header_line"}:
        keys = _headless_keys(file, keys) | keys
    written = _read(file, keys | {"shape": AS_WRITTEN, "marks": None})
    name = keys.get("shape") or guess_shape(written) or _hugging_face(file, written, others, keys)
    if name in SHAPES and SHAPES[name].likely:
        keys["shape"] = name
    if name in SHAPES and (heads := SHAPES[name].heads) and "marks" not in keys:
        # A tool's export may have a kind of annotation in its last rows only.
        rows = read_rows(Source(str(file)), **keys | {"shape": AS_WRITTEN})
        return Layout(keys, {column for chunk in chunks(rows) for column in heads(chunk)})
    if "marks" not in keys and (marks := _guess_marks(_read(file, keys))):
        known = names_beside(file, None)
        keys["marks"] = known if marks[0] == "0" and len(known) == len(marks) else marks
    return Layout(keys, None)


def _read(file: Path, keys: Mapping[str, Any]) -> list[Row]:
    return list(islice(read_rows(Source(str(file)), **keys), _FIRST_ROWS))


def _guess_marks(rows: list[Row]) -> list[str]:
    """The columns that hold a 0 or 1 for a label each, or the places of a list that does."""
    columns = profile_columns(rows)
    texts = text_candidates(columns)
    word_counts = {len(words(cell)) for cell in texts[0].cells} if texts else set()
    able = [column for column in columns.values() if column.cells and not metadata(column)]
    for column in able:
        lengths = {len(cell) if isinstance(cell, list) else 0 for cell in column.cells}
        is_one_for_each = len(lengths) == 1 and lengths != word_counts and min(lengths) > 1
        if is_one_for_each and _are_marks(column.items):
            return list(map(str, range(min(lengths))))
    # A column of yes and no is a question of its own.
    able = [c for c in able if c.is_ticked or not c.mostly(_YES_OR_NO.fullmatch)]
    marks = [column.name for column in able if _are_marks(column.cells)]
    has_labels = any(fold(name) in ("label", "labels") for name in columns)
    return marks if len(marks) > 1 and not has_labels else []


def _are_marks(values: list[Any]) -> bool:
    """A few cells may be broken, for the reader to name. A 2 is rather a third class."""
    others = [str(value) for value in values if as_mark(value) is None]
    return len(others) <= 0.05 * len(values) and not any(re.match(r"-?\d", o) for o in others)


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
    is_table, first_line = True, 0
    try:
        rows = _read(file, plain)
    except Unnamed as error:
        width, is_table = error.width, False
    except NoHeader as error:
        width, first_line = error.width, error.line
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
    numbered = [f"column_{number}" for number in range(1, width + 1)]
    rows = _read(file, plain | found | {"columns": numbered})
    below_titles = [row for row in rows if row.line >= first_line]
    if is_table and _heads_numbers(below_titles):
        return found | {"header_line": below_titles[0].line}
    return found | {"columns": _name_columns(rows)}


def _heads_numbers(rows: list[Row]) -> bool:
    """Whether the first row has words above numbers or dates, as a form's long questions do."""
    return any(
        re.fullmatch(r"\D{4,}", str(rows[0][name])) and not is_missing_mark(rows[0][name])
        for name, column in profile_columns(rows[1:]).items()
        if column.mostly(re.compile(r"\d[\d\W]*([AP]M)?").fullmatch)
    )


def _name_columns(rows: list[Row]) -> list[str]:
    columns = profile_columns(rows)
    if not (texts := text_candidates(columns)):
        return list(columns)
    text = texts[0]
    others = [column for column in columns.values() if column is not text and column.cells]
    names, labels = {text.name: "text"}, 0
    for column in others:
        head = suit(column, text)
        if isinstance(head, Head) and head.type == "tag" and "tags" not in names.values():
            names[column.name] = "tags"
        elif head == FURTHER_TEXT and "text_pair" not in names.values():
            pair = [name for name in columns if name in (text.name, column.name)]
            names |= dict(zip(pair, ("text", "text_pair"), strict=True))
        elif len(others) == 1 or (isinstance(head, Head) and not metadata_by_values(column)):
            labels += 1
            names[column.name] = f"label_{labels}" if labels > 1 else "label"
    return [names.get(name, name) for name in columns]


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
        if not REPEATED_NAME.fullmatch(name)
    )

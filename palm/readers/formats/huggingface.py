"""Hugging Face's data sets: labels are numbers, -1 is none, and the names are kept apart."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from palm.data.row import Row, fold
from palm.readers.formats.options import Options
from palm.readers.formats.shape import Shape

NAME = "huggingface"


def class_names(info: str | bytes) -> dict[str, list[str]]:
    """Each `ClassLabel` column's names, from Parquet's metadata or from `dataset_info.json`."""
    try:
        parsed = json.loads(info)
        features = parsed.get("info", parsed)["features"].items()
    except (ValueError, AttributeError, KeyError):
        return {}
    return {column: names for column, feature in features if (names := _names(feature))}


def _names(feature: Any) -> list[str] | None:
    if isinstance(feature, list) and feature:
        return _names(feature[0])
    return feature.get("names") or _names(feature.get("feature")) if type(feature) is dict else None


def name_classes(row: Row, names: dict[str, list[str]], options: Options) -> None:
    """A model that learned the numbers must still meet them, so a job asks for the names."""
    for column in names.keys() & row.keys():
        if _is_hidden(row[column]):
            _unlabel(row, column)
        elif options.shape == NAME:
            row[column] = _named(row[column], names[column], row, column)
        elif fold(column) in options.wanted and options.labels is None:
            row.note(f"rows with {column!r} as numbers (`reader.shape: {NAME}` gives the names)")


def _is_hidden(value: Any) -> bool:
    """A test split has -1 for its label, or for the tag of every word."""
    items = value if isinstance(value, list) else [value]
    return bool(items) and all(item == -1 for item in items)


def _named(value: Any, names: list[str], row: Row, column: str) -> Any:
    if isinstance(value, list):
        return [_named(item, names, row, column) for item in value]
    if isinstance(value, int) and not 0 <= value < len(names):
        raise row.error(f"{column!r} has {value}, but only {len(names)} names. Export it again.")
    return names[value] if isinstance(value, int) else value


def _unlabel(row: Row, column: str) -> None:
    row[column] = None
    row.note(f"rows with -1 in {column!r}, taken as not annotated")


def _likely(rows: Sequence[Row]) -> bool:
    """-1, 0 and 1 may also be three sentiments, but then -1 is common."""
    labels = [str(row.value("label")).removesuffix(".0") for row in rows]
    classes = set(labels) - {"-1"}
    if "-1" not in labels or classes != set(map(str, range(len(classes)))):
        return False
    return len(classes) != 2 or "idx" in rows[0] or labels.count("-1") < 0.05 * len(rows)


def _convert(rows: Iterator[Row], options: Options) -> Iterator[Row]:
    for row in rows:
        if (column := row.column("label")) and row[column] in (-1, "-1", "-1.0"):
            _unlabel(row, column)
        yield row


SHAPE = Shape(lambda *_: True, _convert, _likely)

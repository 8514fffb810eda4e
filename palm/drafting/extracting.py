"""Which columns of spans need an extract head: those that overlap, and those with relations."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from palm.data.row import Row, Source, fold
from palm.errors import PalmError
from palm.targets.character_spans import read_spans
from palm.targets.overlaps import overlaps_among

_SLIPS = 0.01
"""The share of rows whose spans may overlap by mistake."""


def are_relations(column: str, cells: Sequence[Any]) -> bool:
    """A list of three could as well be a span, so there the column's name must say it."""
    items = _items(cells)
    return bool(items) and all(
        "from_id" in item or {"head", "tail"} <= item.keys()
        if isinstance(item, dict)
        else isinstance(item, list) and fold(column) == "relations"
        for item in items
    )


def extract_heads(
    values: Mapping[str, Sequence[Any]], spans: Sequence[str], relations: str | None
) -> dict[str, dict[str, Any]]:
    """By column, for those among `spans` that a tag head would not do justice."""
    heads = {column: {"type": "extract", "label": column} for column in spans}
    chosen = {column: head for column, head in heads.items() if _overlap(values[column])}
    if relations and spans:
        named = Counter(item.get("spans") for item in _items(values[relations]) if "spans" in item)
        for column in [column for column in spans if named[column]] or spans[:1]:
            chosen[column] = heads[column] | {"relations": relations}
    return chosen


def _items(cells: Sequence[Any]) -> list[Any]:
    return [item for cell in cells if isinstance(cell, list) for item in cell]


def _overlap(cells: Sequence[Any]) -> bool:
    row, count = Row({}, Source(""), 0), 0
    for cell in cells:
        # A broken span is for `palm check` to name.
        with suppress(PalmError):
            spans = {span[:3] for span in read_spans(_items([cell]), row, "")}
            count += bool(overlaps_among(span[1:] for span in spans))
    return count > max(1, _SLIPS * len(cells))

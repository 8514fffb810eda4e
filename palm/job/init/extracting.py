"""Which columns of spans need an extract head: those that overlap, and those with relations."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from palm.data.row import Row, Source, fold
from palm.errors import PalmError
from palm.targets.extractions.overlaps import overlaps_among
from palm.targets.words.character_spans import read_spans

_SLIPS = 0.01
"""The share of rows whose spans may overlap by mistake."""


def are_relations(column: str, rows: Sequence[Row], spans: Sequence[str]) -> bool:
    """A list of three could as well be a span, unless its name or its numbers say otherwise."""
    items = _items([row.get(column) for row in rows])
    triples = fold(column) == "relations" or any(
        _count_spans_of(column, other, rows) for other in spans if other != column
    )
    return bool(items) and all(
        "from_id" in item or {"head", "tail"} <= item.keys()
        if isinstance(item, dict)
        else isinstance(item, list) and triples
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


def _count_spans_of(column: str, spans: str, rows: Sequence[Row]) -> bool:
    """Whether nearly all triples begin with two places in the row's list of `spans`."""
    fit = [
        isinstance(item, list)
        and len(item) == 3
        and all(end in range(len(_items([row.get(spans)]))) for end in item[:2])
        for row in rows
        for item in _items([row.get(column)])
    ]
    return sum(fit) > 0.9 * len(fit)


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

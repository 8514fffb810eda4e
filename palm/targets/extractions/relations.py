"""Relations as a row gives them: between two of its spans."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from palm.data.row import Row, fold
from palm.targets.schemes import Entity
from palm.targets.spelling import is_missing, shown, spell_label, whole_number
from palm.targets.words.character_spans import span_fields

UNNAMED = "related"
"""The label of a relation that has none, as Label Studio allows."""

Link = tuple[Entity, Entity, str]
"""A relation with its head and its tail written out."""


class Relation(NamedTuple):
    """Its ends are indices into some list of spans."""

    head: int
    tail: int
    label: str


def read_relations(
    items: Sequence[Any], spans: Sequence[Any], row: Row, column: str, span_column: str
) -> list[Relation]:
    """`spans` are the items of `span_column`."""
    ids = {str(s["id"]): at for at, s in enumerate(spans) if isinstance(s, Mapping) and "id" in s}
    places = {str(span_fields(s)): at for at, s in enumerate(spans) if isinstance(s, Mapping)}
    relations = []
    for item in items:
        if isinstance(item, Mapping) and fold(item.get("spans", span_column)) != fold(span_column):
            if not any(_is_twin(item, other, span_column) for other in items):
                row.note(f"relations left out, as their spans are not those of {span_column!r}")
            continue
        parts = _parts(item, ids, places) if isinstance(item, Mapping) else item
        head = tail = label = None
        if isinstance(parts, list | tuple) and len(parts) == 3:
            head, tail = whole_number(parts[0]), whole_number(parts[1])
            label = UNNAMED if is_missing(parts[2]) else spell_label(parts[2])
            if is_missing(parts[2]):
                row.note(f"relations with no label, called {UNNAMED!r}")
        if head is None or tail is None or label is None:
            raise row.error(
                f"{shown(item)} in {column!r} is no relation. Write [head, tail, label] or a "
                "mapping with those keys, where head and tail count the row's spans from 0; or "
                "`from_id` and `to_id` with the `id` of two of its spans."
            )
        if not (0 <= head < len(spans) and 0 <= tail < len(spans)):
            raise row.error(
                f"{shown(item)} in {column!r} names a span that is not there. The row has "
                f"{len(spans)}, and head and tail count them from 0."
            )
        relations.append(Relation(head, tail, label))
    return relations


def _is_twin(item: Mapping[str, Any], other: Any, span_column: str) -> bool:
    """Label Studio's relation is listed once for each control that labels both its ends."""
    is_ours = isinstance(other, Mapping) and fold(other.get("spans")) == fold(span_column)
    return is_ours and other.get("label") == item.get("label")


def _parts(item: Mapping[str, Any], ids: Mapping[str, int], places: Mapping[str, int]) -> list[Any]:
    label = item.get("label", item.get("type"))
    if "from_id" in item:
        return [ids.get(str(item["from_id"])), ids.get(str(item.get("to_id"))), label]
    # An end may be written out, as one of the row's spans.
    ends = item.get("head"), item.get("tail")
    return [
        *(places.get(str(span_fields(e))) if isinstance(e, Mapping) else e for e in ends),
        label,
    ]

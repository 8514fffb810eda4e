"""A model's routes for one use: with some of its heads, or reading other columns."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace

from palm.errors import PalmError, suggest
from palm.inference.route import Route

TEXT_KEYS = ("text", "text_pair")


def with_heads(routes: Mapping[str, Route], heads: Sequence[str]) -> dict[str, Route]:
    """The routes that have any of these heads, without their other heads."""
    known = [head for route in routes.values() for head in route.targets]
    for head in heads:
        if head not in known:
            raise PalmError(f"There is no head {head!r}. {suggest(head, known, noun='heads')}")
    return {
        name: replace(route, targets=targets)
        for name, route in routes.items()
        if (targets := {head: route.targets[head] for head in heads if head in route.targets})
    }


def with_texts(routes: Mapping[str, Route], columns: Mapping[str, str]) -> dict[str, Route]:
    """The routes with their texts in these columns. A task of one text gains no second."""
    if "text_pair" in columns and not any(route.reader.text_pair for route in routes.values()):
        raise PalmError("No task reads a second text, so `text_pair` has no effect. Remove it.")
    changed = {}
    for name, route in routes.items():
        reader = copy(route.reader)
        reader.text = columns.get("text", reader.text)
        reader.text_pair = reader.text_pair and columns.get("text_pair", reader.text_pair)
        changed[name] = replace(route, reader=reader)
    return changed

"""A model's codecs for one use: with some of its heads, or reading other columns."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace

from palm.datasets.codec import Codec
from palm.errors import PalmError, suggest

TEXT_KEYS = ("text", "text_pair")


def with_heads(codecs: Mapping[str, Codec], heads: Sequence[str]) -> dict[str, Codec]:
    """The codecs that have any of these heads, without their other heads."""
    known = [head for codec in codecs.values() for head in codec.targets]
    for head in heads:
        if head not in known:
            raise PalmError(f"There is no head {head!r}. {suggest(head, known, noun='heads')}")
    return {
        name: replace(codec, targets=targets)
        for name, codec in codecs.items()
        if (targets := {head: codec.targets[head] for head in heads if head in codec.targets})
    }


def with_texts(codecs: Mapping[str, Codec], columns: Mapping[str, str]) -> dict[str, Codec]:
    """The codecs with their texts in these columns. A task of one text gains no second."""
    if "text_pair" in columns and not any(codec.reader.text_pair for codec in codecs.values()):
        raise PalmError("No task reads a second text, so `text_pair` has no effect. Remove it.")
    changed = {}
    for name, codec in codecs.items():
        reader = copy(codec.reader)
        reader.text = columns.get("text", reader.text)
        reader.text_pair = reader.text_pair and columns.get("text_pair", reader.text_pair)
        changed[name] = replace(codec, reader=reader)
    return changed

"""Running examples through a model in as few and as tight batches as possible."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

from palm.attrs import BATCH, TOKENS, Attrs
from palm.readers.example import Example, Window
from palm.readers.reader import Reader
from palm.serving.route import Route
from palm.targets.target import Arrays

Runtime = Callable[[Arrays, tuple[str, ...]], dict[str, Arrays]]
"""Gives the outputs of the named heads for a padded batch, by one pass of the backbone."""

Outputs = dict[str, list[Arrays]]
"""For each head, its outputs for each window of an example."""


@dataclass
class _Pass:
    window: Window
    reader: Reader
    wanted: dict[str, Attrs] = field(default_factory=dict)
    outputs: dict[str, Arrays] = field(default_factory=dict)


def run_examples(
    runtime: Runtime, work: Sequence[tuple[Route, Example]], batch_size: int
) -> list[Outputs]:
    """Each example's outputs, in order. Equal windows are run once, whichever tasks they serve."""
    passes: dict[Hashable, _Pass] = {}
    wanted: dict[int, dict[str, Attrs]] = {}
    used = []
    for route, example in work:
        if id(route) not in wanted:
            wanted[id(route)] = {head: t.output_attrs for head, t in route.targets.items()}
        own = [passes.setdefault(_key(w), _Pass(w, route.reader)) for w in example.windows]
        for one in own:
            one.wanted.update(wanted[id(route)])
        used.append(own)

    alike: dict[tuple[str, ...], list[_Pass]] = {}
    for one in passes.values():
        alike.setdefault(tuple(one.wanted), []).append(one)
    for heads, group in alike.items():
        group.sort(key=lambda one: len(one.window.ids))
        for start in range(0, len(group), batch_size):
            batch = group[start : start + batch_size]
            outputs = runtime(batch[0].reader.pad([one.window for one in batch]), heads)
            for index, one in enumerate(batch):
                one.outputs = {
                    head: _of_window(outputs[head], attrs, index, len(one.window.ids))
                    for head, attrs in one.wanted.items()
                }
    return [
        {head: [one.outputs[head] for one in own] for head in route.targets}
        for (route, _), own in zip(work, used, strict=True)
    ]


def _key(window: Window) -> Hashable:
    extra = tuple((name, tuple(values)) for name, values in window.extra.items())
    return tuple(window.ids), tuple(window.types), extra


def _of_window(outputs: Arrays, attrs: Attrs, index: int, length: int) -> Arrays:
    cuts: dict[int | str, int | slice] = {BATCH: index, TOKENS: slice(length)}
    return {
        name: outputs[name][tuple(cuts.get(axis, slice(None)) for axis in attr.shape)]
        for name, attr in attrs.items()
    }

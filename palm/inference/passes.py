"""Running examples through a model in as few and as tight batches as possible."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import lru_cache, partial
from math import prod
from typing import Any, Protocol, runtime_checkable

import numpy as np

from palm.attrs import BATCH, TOKENS, Arrays, Attr, Attrs
from palm.data.example import Example, Window
from palm.datasets.codec import Codec
from palm.readers.reader import Reader
from palm.targets import Classes, Target
from palm.targets.pairs import pair_logits

Runtime = Callable[[Arrays, tuple[str, ...]], dict[str, Arrays]]
"""Gives the outputs of the named heads for a padded batch, by one pass of the backbone."""

Outputs = dict[str, list[Arrays]]
"""For each head, its outputs for each window of an example or, if it pools them, for each text."""

_MOST_PADDING = 1024
"""The tokens of padding in a batch beyond which a further pass costs less."""
_MOST_TOKENS_AT_ONCE = 32 * 512
"""Batches side by side take no more memory than one of full length."""
_LEAST_TOKENS = 4096
"""Less work would not repay preparing a runtime for batches side by side."""
_LEAST_TURNS = 1.5
"""How often each thread must have the largest batch's work, or some would stand idle too long."""
_MOST_VALUES_HELD = 1 << 24
"""A row whose outputs are more numbers than this is streamed."""
_WINDOWS_IN_BLOCK = 64


@runtime_checkable
class Divisible(Protocol):
    """A runtime whose threads may each run a batch."""

    @property
    def threads(self) -> int: ...

    def on_one_thread(self) -> Runtime | None: ...


@dataclass
class _Pass:
    window: Window
    reader: Reader
    wanted: dict[str, Attrs] = field(default_factory=dict)
    outputs: dict[str, Arrays] = field(default_factory=dict)


def run_examples(
    runtime: Runtime, work: Sequence[tuple[Codec, Example]], batch_size: int
) -> list[Outputs]:
    """Each example's outputs, in order. Equal windows are run once, whichever tasks they serve."""
    if len(work) == 1 and len(work[0][1].windows) == 1:
        return [_run_alone(runtime, work[0][0], work[0][1].windows)]
    passes: dict[Hashable, _Pass] = {}
    wanted: dict[int, dict[str, Attrs]] = {}
    used = []
    for codec, example in work:
        if id(codec) not in wanted:
            wanted[id(codec)] = {head: t.output_attrs for head, t in codec.targets.items()}
        own = [passes.setdefault(_key(w), _Pass(w, codec.reader)) for w in example.windows]
        for one in own:
            one.wanted.update(wanted[id(codec)])
        used.append(own)

    alike: dict[tuple[str, ...], list[_Pass]] = {}
    for one in passes.values():
        alike.setdefault(tuple(one.wanted), []).append(one)
    batches = [batch for group in alike.values() for batch in _batches(group, batch_size)]
    if not _run_side_by_side(runtime, batches):
        for batch in batches:
            _run(runtime, batch)
    return [
        {
            head: _pooled([one.outputs[head] for one in own], target, example)
            for head, target in codec.targets.items()
        }
        for (codec, example), own in zip(work, used, strict=True)
    ]


def _pooled(windows: list[Arrays], target: Target, example: Example) -> list[Arrays]:
    if len(windows) == 1 or (pooling := target.window_pooling) is None:
        return windows
    texts = [pooling.of_text(windows[text]) for text in example.texts]
    return (
        list(map(partial(_of_pair, target), texts[::2], texts[1::2]))
        if target.bi_encoder
        else texts
    )


def _of_pair(target: Target, first: Arrays, second: Arrays) -> Arrays:
    """What a bi-encoder's head gives for two texts, as it would give it for them joined."""
    assert target.pooling
    logits = pair_logits(first["vectors"], second["vectors"], first["weight"], first["bias"])
    if isinstance(target, Classes):
        return {"logits": target.merge().apply(logits, target.labels)}
    return {target.pooling.output: logits.squeeze(-1)}


def is_too_long_to_hold(codec: Codec, example: Example) -> bool:
    if len(example.windows) <= _WINDOWS_IN_BLOCK:
        return False
    shapes = (attr.shape for t in codec.targets.values() for attr in t.output_attrs.values())
    width = sum(prod(n for n in s if isinstance(n, int) and n > 0) for s in shapes if TOKENS in s)
    return width * sum(len(window.ids) for window in example.windows) > _MOST_VALUES_HELD


class Streamed(Sequence[Arrays]):
    """A head's outputs for a long row. Its windows are run as they are read, and few are held."""

    def __init__(self, run: Callable[[Example], list[Arrays]], example: Example) -> None:
        def run_block(block: int) -> list[Arrays]:
            windows = example.windows[block * _WINDOWS_IN_BLOCK : (block + 1) * _WINDOWS_IN_BLOCK]
            return run(Example(example.row, windows, example.text))

        self._block = lru_cache(maxsize=3)(run_block)
        self._count = len(example.windows)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return [self[index] for index in range(self._count)[at]]
        block, index = divmod(range(self._count)[at], _WINDOWS_IN_BLOCK)
        return self._block(block)[index]


def _run_alone(runtime: Runtime, codec: Codec, windows: Sequence[Window]) -> Outputs:
    """One window, whose latency counts: there is nothing to sort or to group."""
    given, outputs = runtime(codec.reader.pad(windows), tuple(codec.targets)), {}
    for head, target in codec.targets.items():
        arrays, length = given[head], len(windows[0].ids)
        attrs = target.output_attrs.items()
        outputs[head] = [{name: of_window(arrays[name], attr, 0, length) for name, attr in attrs}]
    return outputs


def _run(runtime: Runtime, batch: Sequence[_Pass]) -> None:
    first = batch[0]
    outputs = runtime(first.reader.pad([one.window for one in batch]), tuple(first.wanted))
    for index, one in enumerate(batch):
        length = len(one.window.ids)
        for head, attrs in one.wanted.items():
            one.outputs[head] = {
                name: _own_part(outputs[head][name], attr, index, length)
                for name, attr in attrs.items()
            }


def _run_side_by_side(runtime: Runtime, batches: Sequence[Sequence[_Pass]]) -> bool:
    """Give each thread batches of its own, if the runtime can and there are enough for all.

    Threads that share a batch wait for one another at every operator.
    """
    sizes = list(map(_tokens, batches))
    if sum(sizes) < _LEAST_TOKENS or not isinstance(runtime, Divisible) or runtime.threads == 1:
        return False
    if runtime.threads * max(sizes) > min(_MOST_TOKENS_AT_ONCE, sum(sizes) / _LEAST_TURNS):
        return False
    if (alone := runtime.on_one_thread()) is None:
        return False
    with ThreadPoolExecutor(runtime.threads) as pool:
        # The largest first, so that the threads end together.
        list(pool.map(partial(_run, alone), sorted(batches, key=_tokens, reverse=True)))
    return True


def _tokens(batch: Sequence[_Pass]) -> int:
    return len(batch) * len(batch[-1].window.ids)


def of_window(output: np.ndarray, attr: Attr, index: int, length: int) -> np.ndarray:
    """One window's part of a batch's output, without the padding."""
    cuts: dict[int | str, int | slice] = {BATCH: index, TOKENS: slice(length)}
    return output[tuple(cuts.get(axis, slice(None)) for axis in attr.shape)]


def _own_part(output: np.ndarray, attr: Attr, index: int, length: int) -> np.ndarray:
    """A copy, so that the batch's block is freed at once and serves the next batch.

    Paddle aligns its blocks. Small objects that outlive them settle in the gaps between, and
    glibc then finds each freed block too short for the next, so memory would grow with the file.
    """
    part = of_window(output, attr, index, length)
    return part.copy() if BATCH in attr.shape else part


def _batches(passes: Sequence[_Pass], size: int) -> Iterator[list[_Pass]]:
    batch: list[_Pass] = []
    tokens = 0
    for one in sorted(passes, key=lambda one: len(one.window.ids)):
        length = len(one.window.ids)
        if len(batch) == size or len(batch) * length - tokens > _MOST_PADDING:
            yield batch
            batch, tokens = [], 0
        batch.append(one)
        tokens += length
    yield batch


def _key(window: Window) -> Hashable:
    extra = tuple((name, tuple(values)) for name, values in window.extra.items())
    return tuple(window.ids), tuple(window.types), extra

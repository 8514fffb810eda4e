"""The compiled loops as operations that Paddle can differentiate, on packed tokens [N, H].

No backward pass writes to what was saved, so each can run twice.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from palm.kernels.autograd import as_tensor, record
from palm.kernels.memory import aligned, empty
from palm.kernels.native.library import launch
from palm.kernels.product import Product
from palm.kernels.sizes import (
    COLUMNS_PER_PART,
    FLOATS_PER_PART,
    ROWS_PER_PART,
    attention_room,
    parts,
)
from palm.kernels.spacing import BLIND, Spacing
from palm.kernels.sparse import RowGradient, collector_of
from palm.runtime import Tensor, paddle, threads


def activate(source: Product, bias: Tensor, kind: int) -> Tensor:
    product, train = source.value, paddle.is_grad_enabled()
    output = empty(product.shape) if train else product
    launch("activate", _row_parts(product), product, bias, output, kind, train)

    def backward(grad: Tensor) -> Sequence[Tensor]:
        product_grad, (bias_grad,) = empty(grad.shape), _part_sums(1, grad)
        launch("activate_backward", _row_parts(grad), grad, product, product_grad, bias_grad)
        return product_grad, _added_up(bias_grad)

    return source.feeds(output, (bias,), backward)


def gate(source: Product, kind: int) -> Tensor:
    """The activation of each row's first half, times its second."""
    product = source.value
    rows, width = product.shape[0], product.shape[1] // 2
    output, hidden = empty([rows, width]), product.detach().reshape([rows, 2, width])
    launch("gate", _row_parts(output), hidden, output, kind)

    def backward(grad: Tensor) -> Sequence[Tensor]:
        halves = empty(hidden.shape)
        launch("gate_backward", _row_parts(grad), grad, hidden, halves)
        return (halves.reshape([rows, 2 * width]),)

    return source.feeds(output, (), backward)


def add_norm(
    source: Product,
    bias: Tensor,
    residual: Tensor,
    gain: Tensor,
    shift: Tensor,
    epsilon: float,
    rate: float,
) -> Tensor:
    product, inputs, mask = source.value, (bias, residual, gain, shift), _mask(rate)
    output, scales = empty(product.shape), np.empty(product.shape[0], np.float32)
    launch("add_norm", _row_parts(product), product, *inputs, output, scales, epsilon, *mask)

    def backward(grad: Tensor) -> Sequence[Tensor]:
        grads, sums = (empty(grad.shape), empty(grad.shape)), _part_sums(3, grad)
        saved = product, scales, gain
        launch("add_norm_backward", _row_parts(grad), grad, *saved, *grads, *sums, *mask)
        return grads[0], _added_up(sums[0]), grads[1], _added_up(sums[1]), _added_up(sums[2])

    return source.feeds(output, inputs, backward)


def attend(
    source: Product,
    bias: Tensor,
    starts: np.ndarray,
    heads: int,
    rate: float,
    spacing: Spacing = BLIND,
) -> Tensor:
    """The caller vouches that `starts` rises from 0 to N, and that the heads divide the width."""
    qkv = source.value
    lengths, width, mask = np.diff(starts), qkv.shape[1] // 3, _mask(rate)
    longest, size = int(lengths.max(initial=0)), width // heads
    room, shifts = attention_room(longest, size), _shifts(spacing, longest, heads)
    given = qkv, bias, starts, _turns(spacing.rotary_base, longest, size), shifts

    def run(kernel: str, *arrays: Any) -> None:
        scratch = aligned(threads(), room)
        numbers = heads, spacing.reach, *mask
        launch(kernel, len(lengths) * heads, *arrays, scratch, *numbers, workers=len(scratch))

    def backward(grad: Tensor) -> Sequence[Tensor]:
        qkv_grad, bias_grad = empty(qkv.shape), np.zeros((len(lengths), 3 * width), np.float32)
        shift_grad = np.zeros((len(lengths), *shifts.shape), np.float32)
        run("attend_backward", grad, *given, qkv_grad, bias_grad, shift_grad)
        return qkv_grad, *map(_added_up, (bias_grad, shift_grad)[: len(inputs)])

    inputs = (bias,) if spacing.bias is None else (bias, shifts)
    output = empty([qkv.shape[0], width])
    run("attend", *given, output)
    return source.feeds(output, inputs, backward)


def _shifts(spacing: Spacing, longest: int, heads: int) -> Tensor:
    """What each head adds to a score at each distance from -`longest` to `longest`, if anything."""
    if (bias := spacing.bias) is None:
        return np.empty((heads, 0), np.float32)
    buckets = bias.buckets.take(np.arange(-longest, longest + 1) + bias.farthest, mode="clip")
    return gather([bias.table], [buckets]).transpose([1, 0]).contiguous()


@lru_cache(4)
def _turns(base: float, longest: int, size: int) -> np.ndarray:
    """The cosines and sines [longest, 2, size / 2] of each place's angles, if there are any."""
    if not base:
        return np.empty((0, 2, 0), np.float32)
    angles = np.arange(longest, dtype=np.float32)[:, None] * Spacing(0, base).frequencies(size)
    return np.stack([np.cos(angles), np.sin(angles)], axis=1)


def dropout(tokens: Tensor, rate: float) -> Tensor:
    mask = _mask(rate)

    def drop(source: Tensor) -> Tensor:
        output = empty(source.shape)
        launch("dropout", _row_parts(source), source, output, *mask)
        return output

    return record(drop(tokens), (tokens,), lambda grad: (drop(grad),))


def gather(tables: Sequence[Tensor], ids: Sequence[np.ndarray]) -> Tensor:
    """The sum of each table's rows at its ids."""
    collectors = [None if table.stop_gradient else collector_of(table) for table in tables]
    inputs = [t if c is None else _stand_in() for t, c in zip(tables, collectors, strict=True)]

    def gradient_of(index: int, grad: Tensor) -> Tensor | None:
        if (collector := collectors[index]) is not None:
            rows, places = np.unique(ids[index], return_inverse=True)
            collector.append(RowGradient(rows, _scatter(grad, places, len(rows)).numpy()))
            return _stand_in().detach()
        table = tables[index]
        return None if table.stop_gradient else _scatter(grad, ids[index], table.shape[0])

    def backward(grad: Tensor) -> Sequence[Tensor | None]:
        return [gradient_of(index, grad) for index in range(len(tables))]

    return record(_gather(tables, ids), inputs, backward)


def scatter(tokens: Tensor, ids: np.ndarray, entries: int) -> Tensor:
    """A table of zeros with each token added to the row at its id."""
    table = _scatter(tokens.contiguous(), ids, entries)
    return record(table, (tokens,), lambda grad: (_gather([grad], [ids]),))


def _stand_in() -> Tensor:
    """Brings the backward pass to a lookup whose table is to get no `grad`."""
    scalar = as_tensor(np.zeros(1, np.float32))
    scalar.stop_gradient = False
    return scalar


def _gather(tables: Sequence[Tensor], ids: Sequence[np.ndarray]) -> Tensor:
    output = empty([len(ids[0]), tables[0].shape[-1]])
    for index, (table, at) in enumerate(zip(tables, ids, strict=True)):
        launch("gather", _row_parts(output), table, at, output, index > 0)
    return output


def _scatter(tokens: Tensor, ids: np.ndarray, entries: int) -> Tensor:
    width = tokens.shape[-1]
    table = empty([entries, width])
    launch("clear", parts(entries * width, FLOATS_PER_PART), table)
    launch("scatter", parts(width, COLUMNS_PER_PART), tokens, ids, table)
    return table


def _mask(rate: float) -> tuple[float, int]:
    """A dropout mask is its rate and a key, drawn from Paddle's generator 31 bits at a time."""
    if not rate:
        return 0.0, 0
    high, low = paddle.randint(0, 2**31 - 1, [2]).numpy().tolist()
    return rate, high << 31 | low


def _row_parts(tokens: Tensor) -> int:
    return parts(tokens.shape[0], ROWS_PER_PART)


def _part_sums(count: int, tokens: Tensor) -> np.ndarray:
    return np.zeros((count, _row_parts(tokens), tokens.shape[1]), np.float32)


def _added_up(sums: np.ndarray) -> Tensor:
    return as_tensor(sums.sum(0))

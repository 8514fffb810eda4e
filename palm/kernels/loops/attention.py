"""Attention over packed rows. A part is one head of one row.

Queries are taken 16 at a time, one in each lane. Their scores then fit in the cache, the softmax
needs no sums across lanes, and the backward pass computes them again instead of storing T x T.
"""

from typing import Annotated, TypeAlias

from palm.kernels.loops.declare import Floats, Integers, Rows, inline, kernel
from palm.kernels.loops.distance import (
    Shifts,
    Turns,
    hide_beyond,
    keys_in_reach,
    shift,
    shift_backward,
    turn,
)
from palm.kernels.loops.functions import dropout_scale, exp
from palm.kernels.loops.lanes import LANES, Lanes, if_less, lanes, load, sqrt, store
from palm.kernels.loops.tiles import matrix, multiply, put, take, transpose

Qkv: TypeAlias = Annotated[Floats, "float32[rows, triple]"]
Bias: TypeAlias = Annotated[Floats, "float32[triple]"]
Starts: TypeAlias = Annotated[Integers, "int64[bounds]"]
Scratch: TypeAlias = Annotated[Floats, "float32[workers, room]"]
"""`sizes.attention_room` floats for each thread."""


@kernel
def attend(
    part: int,
    worker: int,
    qkv: Qkv,
    bias: Bias,
    starts: Starts,
    turns: Turns,
    shifts: Shifts,
    output: Rows,
    scratch: Scratch,
    heads: int,
    reach: int,
    rate: float,
    key: int,
) -> None:
    width = output.shape[1]
    start, length, column, size = _share(part, starts, heads, width)
    long, wide = _whole(length), _whole(size)
    keys, free = _carve(scratch[worker], long, wide)
    values, free = _carve(free, long, wide)
    weights, free = _carve(free, long, LANES)
    block, free = _carve(free, LANES, wide)
    turned, free = _carve(free, wide, LANES)

    _take_biased(qkv, bias, keys, start, length, width + column, size)
    _take_biased(qkv, bias, values, start, length, 2 * width + column, size)
    turn(keys, length, turns, 0, 1.0)
    for first in range(0, length, LANES):
        count = min(LANES, length - first)
        low, seen = keys_in_reach(first, length, reach)
        _take_biased(qkv, bias, block, start + first, count, column, size)
        turn(block, count, turns, first, 1.0)
        _score(block, keys[low:], turned, weights, seen, size)
        inverse = _weigh(weights, seen, size, first - low, shifts[part % heads], reach)
        for j in range(seen):
            kept = dropout_scale(rate, key, part, first * length + j * LANES)
            store(weights, (j, 0), load(weights, (j, 0)) * inverse * kept)
        multiply(weights.T, values[low:], block, count, seen, False)
        put(block, output, start + first, count, column, size)


@kernel
def attend_backward(
    part: int,
    worker: int,
    grad: Rows,
    qkv: Qkv,
    bias: Bias,
    starts: Starts,
    turns: Turns,
    shifts: Shifts,
    qkv_grad: Qkv,
    bias_grad: Annotated[Floats, "float32[batch, triple]"],
    shift_grad: Annotated[Floats, "float32[batch, heads, distances]"],
    scratch: Scratch,
    heads: int,
    reach: int,
    rate: float,
    key: int,
) -> None:
    width = grad.shape[1]
    start, length, column, size = _share(part, starts, heads, width)
    long, wide = _whole(length), _whole(size)
    keys, free = _carve(scratch[worker], long, wide)
    values, free = _carve(free, long, wide)
    key_grad, free = _carve(free, long, wide)
    value_grad, free = _carve(free, long, wide)
    weights, free = _carve(free, long, LANES)
    score_grad, free = _carve(free, long, LANES)
    queries, free = _carve(free, LANES, wide)
    block, free = _carve(free, LANES, wide)
    turned, free = _carve(free, wide, LANES)

    take(grad, key_grad, 0, 0, 0, 0)  # Zeros.
    take(grad, value_grad, 0, 0, 0, 0)
    _take_biased(qkv, bias, keys, start, length, width + column, size)
    _take_biased(qkv, bias, values, start, length, 2 * width + column, size)
    turn(keys, length, turns, 0, 1.0)
    for first in range(0, length, LANES):
        count = min(LANES, length - first)
        low, seen = keys_in_reach(first, length, reach)
        _take_biased(qkv, bias, queries, start + first, count, column, size)
        turn(queries, count, turns, first, 1.0)
        _score(queries, keys[low:], turned, weights, seen, size)
        inverse = _weigh(weights, seen, size, first - low, shifts[part % heads], reach)
        take(grad, block, start + first, count, column, size)
        _score(block, values[low:], turned, score_grad, seen, size)

        expected = lanes(0.0)
        for j in range(seen):
            kept = dropout_scale(rate, key, part, first * length + j * LANES)
            g = load(score_grad, (j, 0)) * kept
            store(score_grad, (j, 0), g)
            expected += g * load(weights, (j, 0))
        expected *= inverse
        for j in range(seen):
            weight = load(weights, (j, 0)) * inverse
            g = (load(score_grad, (j, 0)) - expected) * weight * (1.0 / sqrt(size))
            store(score_grad, (j, 0), g)
            kept = dropout_scale(rate, key, part, first * length + j * LANES)
            store(weights, (j, 0), weight * kept)

        of_head = shift_grad[part // heads, part % heads]
        shift_backward(score_grad, seen, first - low, of_head, sqrt(size))
        multiply(weights, block, value_grad[low:], seen, count, True)
        multiply(score_grad, queries, key_grad[low:], seen, count, True)
        multiply(score_grad.T, keys[low:], block, count, seen, False)
        turn(block, count, turns, first, -1.0)
        put(block, qkv_grad, start + first, count, column, size)
        _add_rows(block, count, bias_grad, part // heads, column, size)
    turn(key_grad, length, turns, 0, -1.0)
    for offset, rows in ((width, key_grad), (2 * width, value_grad)):
        put(rows, qkv_grad, start, length, offset + column, size)
        _add_rows(rows, length, bias_grad, part // heads, offset + column, size)


@inline
def _score(
    queries: Floats, keys: Floats, turned: Floats, scores: Floats, length: int, size: int
) -> None:
    transpose(queries, turned, LANES, size)
    multiply(keys, turned, scores, length, size, False)


@inline
def _weigh(
    weights: Floats, length: int, size: int, apart: int, shifts: Floats, reach: int
) -> Lanes:
    """Turn scores [key, query] into the softmax's numerators; return 1 / its denominators."""
    shift(weights, length, apart, shifts, sqrt(size))
    hide_beyond(weights, length, apart, reach)
    highest = load(weights, (0, 0))
    for j in range(length):
        score = load(weights, (j, 0))
        highest = if_less(highest, score, score, highest)
    sums = lanes(0.0)
    for j in range(length):
        weight = exp((load(weights, (j, 0)) - highest) * (1.0 / sqrt(size)))
        store(weights, (j, 0), weight)
        sums += weight
    return 1.0 / sums


@inline
def _take_biased(
    qkv: Floats, bias: Floats, output: Floats, row: int, rows: int, column: int, size: int
) -> None:
    take(qkv, output, row, rows, column, size)
    for j in range(0, size, LANES):
        added = load(matrix(bias, column, 1, size), (0, j))
        for i in range(rows):
            store(output, (i, j), load(output, (i, j)) + added)


@inline
def _add_rows(source: Floats, rows: int, output: Floats, row: int, column: int, size: int) -> None:
    line = matrix(output[row], column, 1, size)
    for j in range(0, size, LANES):
        added = load(line, (0, j))
        for i in range(rows):
            added += load(source, (i, j))
        store(line, (0, j), added)


@inline
def _share(part: int, starts: Integers, heads: int, width: int) -> tuple[int, int, int, int]:
    """A part's first token, number of tokens, first column and number of columns."""
    row, size = part // heads, width // heads
    return starts[row], starts[row + 1] - starts[row], part % heads * size, size


@inline
def _whole(count: int) -> int:
    return (count + LANES - 1) // LANES * LANES


@inline
def _carve(memory: Floats, rows: int, columns: int) -> tuple[Floats, Floats]:
    return matrix(memory, 0, rows, columns), memory[rows * columns :]

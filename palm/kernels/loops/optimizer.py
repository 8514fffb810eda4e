"""The gradient's norm, and clipping, AdamW and the weight average in one pass over memory."""

from typing import Annotated

from palm.kernels.loops.declare import Flat, Floats, kernel
from palm.kernels.loops.lanes import (
    LANES,
    absolute,
    all_zero,
    if_less,
    lanes,
    load,
    sqrt,
    store,
    total,
)
from palm.kernels.sizes import FLOATS_PER_PART

# A rare word's moments decay for ever. They stop short of the subnormals, which are slow.
_NEGLIGIBLE = 1e-34


@kernel
def sum_squares(part: int, grad: Flat, sums: Annotated[Floats, "float32[parts]"]) -> None:
    first = part * FLOATS_PER_PART
    squares = lanes(0.0)
    for index in range(first, min(first + FLOATS_PER_PART, len(grad)), LANES):
        g = load(grad, index)
        squares += g * g
    sums[part] = total(squares)


@kernel
def adamw(
    part: int,
    param: Flat,
    grad: Flat,
    mean: Flat,
    variance: Flat,
    average: Flat,
    grad_scale: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    step_size: float,
    spread_scale: float,
    shrink: float,
    average_rate: float,
) -> None:
    first = part * FLOATS_PER_PART
    for index in range(first, min(first + FLOATS_PER_PART, len(param)), LANES):
        p, g = load(param, index) * shrink, load(grad, index) * grad_scale
        m, v = load(mean, index), load(variance, index)
        # Most of a word table has never had a gradient, and its moments need no writing.
        if not all_zero(absolute(g) + absolute(m) + v):
            m = m * beta1 + g * (1 - beta1)
            v = v * beta2 + g * g * (1 - beta2)
            p -= m * step_size / (sqrt(v) * spread_scale + epsilon)
            store(mean, index, if_less(absolute(m), _NEGLIGIBLE, 0.0, m))
            store(variance, index, if_less(v, _NEGLIGIBLE, 0.0, v))
        store(param, index, p)
        if average_rate:
            a = load(average, index)
            store(average, index, a + (p - a) * average_rate)

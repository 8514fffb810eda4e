"""The gradient's norm, and clipping, AdamW and the weight average in one pass over memory."""

from typing import Annotated, Any

from palm.kernels.loops.declare import Flat, Floats, Integers, Rows, inline, kernel, rows_of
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
from palm.kernels.loops.lookup import Ids, Table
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


@inline
def _step(p: Any, g: Any, mean: Floats, variance: Floats, at: Any, numbers: Any) -> Any:
    """Update the moments at one place, and give the new weights."""
    beta1, beta2, epsilon, step_size, spread_scale = numbers
    m, v = load(mean, at), load(variance, at)
    # Most of a word table has never had a gradient, and its moments need no writing.
    if not all_zero(absolute(g) + absolute(m) + v):
        m = m * beta1 + g * (1 - beta1)
        v = v * beta2 + g * g * (1 - beta2)
        p -= m * step_size / (sqrt(v) * spread_scale + epsilon)
        store(mean, at, if_less(absolute(m), _NEGLIGIBLE, 0.0, m))
        store(variance, at, if_less(v, _NEGLIGIBLE, 0.0, v))
    return p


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
    first, numbers = part * FLOATS_PER_PART, (beta1, beta2, epsilon, step_size, spread_scale)
    for index in range(first, min(first + FLOATS_PER_PART, len(param)), LANES):
        p, g = load(param, index) * shrink, load(grad, index) * grad_scale
        p = _step(p, g, mean, variance, index, numbers)
        store(param, index, p)
        if average_rate:
            a = load(average, index)
            store(average, index, a + (p - a) * average_rate)


@kernel
def adamw_rows(
    part: int,
    table: Table,
    ids: Ids,
    grad: Annotated[Floats, "float32[touched, width]"],
    places: Annotated[Integers, "int64[rows]"],
    mean: Rows,
    variance: Rows,
    grad_scale: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    step_size: float,
    spread_scale: float,
) -> None:
    """For the rows at `ids`. A row whose place is not in `grad` has the gradient 0."""
    first, end = rows_of(part, len(ids))
    numbers = beta1, beta2, epsilon, step_size, spread_scale
    for row in range(first, end):
        entry, place = ids[row], places[row]
        for column in range(0, table.shape[1], LANES):
            g = load(grad, (place, column)) * grad_scale if 0 <= place < len(grad) else lanes(0.0)
            p = _step(load(table, (entry, column)), g, mean, variance, (row, column), numbers)
            store(table, (entry, column), p)

"""Bias, dropout, residual sum and layer norm; and dropout alone."""

from palm.kernels.loops.declare import PartSums, PerColumn, PerRow, Rows, kernel, rows_of
from palm.kernels.loops.functions import dropout_scale
from palm.kernels.loops.lanes import LANES, if_less, lane_numbers, lanes, load, sqrt, store, total


@kernel
def add_norm(
    part: int,
    hidden: Rows,
    bias: PerColumn,
    residual: Rows,
    gain: PerColumn,
    shift: PerColumn,
    output: Rows,
    scales: PerRow,
    epsilon: float,
    rate: float,
    key: int,
) -> None:
    """For the backward pass, `hidden` becomes the normalised sum, and `scales` 1 / its spread."""
    width = len(bias)
    first, end = rows_of(part, len(hidden))
    for row in range(first, end):
        sums = lanes(0.0)
        for column in range(0, width, LANES):
            x = load(hidden, (row, column)) + load(bias, column)
            x = x * dropout_scale(rate, key, row, column) + load(residual, (row, column))
            store(hidden, (row, column), x)
            sums += x
        mean = total(sums) / width

        squares = lanes(0.0)
        for column in range(0, width, LANES):
            x = if_less(lane_numbers(column), width, load(hidden, (row, column)) - mean, 0.0)
            squares += x * x
        scale = 1.0 / sqrt(total(squares) / width + epsilon)
        store(scales[: row + 1], row, scale)

        for column in range(0, width, LANES):
            x = (load(hidden, (row, column)) - mean) * scale
            store(hidden, (row, column), x)
            store(output, (row, column), x * load(gain, column) + load(shift, column))


@kernel
def add_norm_backward(
    part: int,
    grad: Rows,
    normalized: Rows,
    scales: PerRow,
    gain: PerColumn,
    hidden_grad: Rows,
    residual_grad: Rows,
    bias_grad: PartSums,
    gain_grad: PartSums,
    shift_grad: PartSums,
    rate: float,
    key: int,
) -> None:
    width = len(gain)
    first, end = rows_of(part, len(grad))
    for row in range(first, end):
        sums, products = lanes(0.0), lanes(0.0)
        for column in range(0, width, LANES):
            g, x = load(grad, (row, column)), load(normalized, (row, column))
            store(shift_grad, (part, column), load(shift_grad, (part, column)) + g)
            store(gain_grad, (part, column), load(gain_grad, (part, column)) + g * x)
            g *= load(gain, column)
            sums += g
            products += g * x
        mean, along = total(sums) / width, total(products) / width

        scale = scales[row]
        for column in range(0, width, LANES):
            g = load(grad, (row, column)) * load(gain, column)
            g = (g - mean - load(normalized, (row, column)) * along) * scale
            store(residual_grad, (row, column), g)
            g *= dropout_scale(rate, key, row, column)
            store(hidden_grad, (row, column), g)
            store(bias_grad, (part, column), load(bias_grad, (part, column)) + g)


@kernel
def dropout(part: int, source: Rows, output: Rows, rate: float, key: int) -> None:
    """With the same key, it is its own backward pass."""
    first, end = rows_of(part, len(source))
    for row in range(first, end):
        for column in range(0, source.shape[1], LANES):
            kept = load(source, (row, column)) * dropout_scale(rate, key, row, column)
            store(output, (row, column), kept)

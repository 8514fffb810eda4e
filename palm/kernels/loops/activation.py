"""Activations: after a bias, or gated."""

import math
from typing import Annotated, TypeAlias

from palm.kernels.interface import ACTIVATIONS
from palm.kernels.loops.declare import Floats, PartSums, PerColumn, Rows, inline, kernel, rows_of
from palm.kernels.loops.functions import exp
from palm.kernels.loops.lanes import LANES, Lanes, absolute, if_less, load, store

_GELU, _GELU_TANH = ACTIVATIONS.index("gelu"), ACTIVATIONS.index("gelu_tanh")
_DENSITY_AT_ZERO = 1 / math.sqrt(2 * math.pi)
_TANH_SCALE = 2 * math.sqrt(2 / math.pi)

Halves: TypeAlias = Annotated[Floats, "float32[rows, two, width]"]


@kernel
def activate(part: int, hidden: Rows, bias: PerColumn, output: Rows, kind: int, train: int) -> None:
    """In training, `hidden` is overwritten with the slopes: all that the backward pass needs."""
    first, end = rows_of(part, len(hidden))
    for row in range(first, end):
        for column in range(0, len(bias), LANES):
            value, slope = _curve(load(hidden, (row, column)) + load(bias, column), kind)
            store(output, (row, column), value)
            if train:
                store(hidden, (row, column), slope)


@kernel
def activate_backward(
    part: int, grad: Rows, slopes: Rows, hidden_grad: Rows, bias_grad: PartSums
) -> None:
    first, end = rows_of(part, len(grad))
    for row in range(first, end):
        for column in range(0, grad.shape[1], LANES):
            product = load(grad, (row, column)) * load(slopes, (row, column))
            store(hidden_grad, (row, column), product)
            store(bias_grad, (part, column), load(bias_grad, (part, column)) + product)


@kernel
def gate(part: int, hidden: Halves, output: Rows, kind: int) -> None:
    """Each half of `hidden` is overwritten with the output's slopes along it."""
    first, end = rows_of(part, len(hidden))
    for row in range(first, end):
        for column in range(0, output.shape[1], LANES):
            value, slope = _curve(load(hidden, (row, 0, column)), kind)
            gates = load(hidden, (row, 1, column))
            store(output, (row, column), value * gates)
            store(hidden, (row, 0, column), slope * gates)
            store(hidden, (row, 1, column), value)


@kernel
def gate_backward(part: int, grad: Rows, slopes: Halves, hidden_grad: Halves) -> None:
    first, end = rows_of(part, len(grad))
    for row in range(first, end):
        for half in range(2):
            for column in range(0, grad.shape[1], LANES):
                product = load(grad, (row, column)) * load(slopes, (row, half, column))
                store(hidden_grad, (row, half, column), product)


@inline
def _curve(x: Lanes, kind: int) -> tuple[Lanes, Lanes]:
    """An activation's values and slopes."""
    if kind == _GELU:
        return _gelu(x)
    if kind == _GELU_TANH:
        return _gelu_tanh(x)
    return if_less(x, 0.0, 0.0, x), if_less(0.0, x, 1.0, 0.0)


@inline
def _gelu(x: Lanes) -> tuple[Lanes, Lanes]:
    """The normal distribution's tail is Abramowitz and Stegun's 26.2.17, good to 8e-8."""
    density = exp(x * x * -0.5) * _DENSITY_AT_ZERO
    t = 1.0 / (1.0 + absolute(x) * 0.2316419)
    series = 1.781477937 + t * (-1.821255978 + t * 1.330274429)
    tail = density * t * (0.319381530 + t * (-0.356563782 + t * series))
    share = if_less(x, 0.0, tail, 1.0 - tail)
    return x * share, share + x * density


@inline
def _gelu_tanh(x: Lanes) -> tuple[Lanes, Lanes]:
    """(1 + tanh(u)) / 2 is the logistic function of 2u."""
    small = exp(absolute(x) * (1.0 + x * x * 0.044715) * -_TANH_SCALE)
    upper = 1.0 / (1.0 + small)
    share = if_less(x, 0.0, small * upper, upper)
    inner_slope = (1.0 + x * x * (3 * 0.044715)) * _TANH_SCALE
    return x * share, share + small * upper * upper * x * inner_slope

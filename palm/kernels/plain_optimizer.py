"""The gradient's norm, clipping and AdamW in as few of Paddle's calls as there can be.

An accelerator finishes most of them sooner than the host can ask for the next.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, lru_cache

from palm.kernels.interface import AdamStep
from palm.runtime import Tensor, paddle

_ops = paddle._C_ops


@paddle.no_grad()
def sum_of_squares(tensors: Sequence[Tensor]) -> Tensor | float:
    """Biases and norms are many and small, so they are joined. Matrices are not worth copying."""
    sums = []
    for alike in _by_dtype(tensors):
        vectors: list[Tensor] = []
        parts: list[Tensor] = []
        for tensor in alike:
            (vectors if len(tensor.shape) == 1 else parts).append(tensor)
        parts += [paddle.concat(vectors)] if vectors else []
        wide = [part.astype("float32") for part in parts] if _is_half(parts[0]) else parts
        sums.append(paddle.concat([_ops.squared_l2_norm(part) for part in wide]).sum())
    return sum(sums[1:], sums[0]) if sums else 0.0


def divide_in_place(tensors: Sequence[Tensor], divisor: float) -> None:
    """The operation behind Paddle's loss scaling takes any number of tensors at once."""
    for alike in _by_dtype(tensors):
        dtype = paddle.float32 if _is_half(alike[0]) else alike[0].dtype
        _ops.check_finite_and_unscale_(alike, paddle.full([1], divisor, dtype))


def adamw(param: Tensor, grad: Tensor, mean: Tensor, variance: Tensor, by: AdamStep) -> None:
    """The corrections for bias go into the rate and epsilon, so Paddle needs no state for them."""
    root = math.sqrt(1 - by.beta2**by.step)
    correction = root / (1 - by.beta1**by.step)
    dtype, device = param.dtype, paddle.get_device()
    rate = _number(by.rate * correction, _rate_dtype(dtype), device)
    if by.grad_scale != 1:
        grad = grad * by.grad_scale
    numbers = by.beta1, by.beta2, by.epsilon * root, by.weight_decay / correction
    _adamw(param, grad, mean, variance, rate, _no_power(dtype, device), *numbers)
    if by.average is not None:
        with paddle.no_grad():
            by.average.lerp_(param, _number(by.average_rate, dtype, device))


def _adamw(
    param: Tensor,
    grad: Tensor,
    mean: Tensor,
    variance: Tensor,
    rate: Tensor,
    power: Tensor,
    beta1: float,
    beta2: float,
    epsilon: float,
    decay: float,
) -> None:
    amsgrad_state = master_weights = skip = None
    rate_ratio, lazy, rows_for_threads = 1.0, False, 1000
    multi_precision, powers_are_shared, amsgrad = False, True, False
    _ops.adamw_(
        param, grad, rate, mean, variance, amsgrad_state, power, power, master_weights, skip,
        beta1, beta2, epsilon, rate_ratio, decay, decay != 0, lazy, rows_for_threads,
        multi_precision, powers_are_shared, amsgrad,
    )  # fmt: skip


@lru_cache(maxsize=64)
def _number(value: float, dtype: paddle.dtype, device: str) -> Tensor:
    """Most parameters of an update share theirs."""
    return paddle.full([1], value, dtype)


@cache
def _no_power(dtype: paddle.dtype, device: str) -> Tensor:
    """A beta's power that corrects nothing. Paddle's kernels expect it on the host."""
    return paddle.to_tensor([0.0], dtype, paddle.CPUPlace())


@cache
def _rate_dtype(dtype: paddle.dtype) -> paddle.dtype:
    """Paddle 3.3 takes only the parameter's own, and its later source only float64."""
    tensors = [paddle.to_tensor([0.0], dtype, paddle.CPUPlace()) for _ in range(6)]
    try:
        _adamw(*tensors, 0.9, 0.9, 1.0, 0.1)  # type: ignore[call-arg]
    except ValueError:
        return paddle.float64
    return dtype


def _by_dtype(tensors: Sequence[Tensor]) -> list[list[Tensor]]:
    groups: dict[paddle.dtype, list[Tensor]] = defaultdict(list)
    for tensor in tensors:
        groups[tensor.dtype].append(tensor)
    return list(groups.values())


def _is_half(tensor: Tensor) -> bool:
    return tensor.dtype in (paddle.float16, paddle.bfloat16)

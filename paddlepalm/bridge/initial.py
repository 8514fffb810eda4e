"""The values that the original's parameters started from."""

from typing import Any

from palm.runtime import Tensor, nn, paddle


def truncated_normal(scale: float) -> nn.initializer.Initializer:
    return nn.initializer.TruncatedNormal(std=scale, a=-2 * scale, b=2 * scale)


def matrix(rows: int, columns: int, scale: float, **treatment: Any) -> Tensor:
    attr = paddle.ParamAttr(initializer=truncated_normal(scale), **treatment)
    return paddle.create_parameter([rows, columns], "float32", attr=attr)


def vector(size: int, value: float = 0.0) -> Tensor:
    start = nn.initializer.Constant(value)
    return paddle.create_parameter([size], "float32", default_initializer=start)

"""The parts that the built-in heads are made of."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from palm.attrs import BATCH, TOKENS, Attr, Attrs
from palm.errors import PalmError, suggest
from palm.heads.head import Head
from palm.runtime import Tensor, nn, paddle
from palm.targets import Target

TOKEN_VECTORS: Attrs = {"tokens": Attr((BATCH, TOKENS, -1))}
LABEL_AXES = {"output.weight": (1,), "output.bias": (0,), "likeness_weight": (0,)}


def _gelu_tanh(x: Tensor) -> Tensor:
    # Written out, because exporters turn Paddle's approximate GELU into the exact one.
    return 0.5 * x * (1.0 + paddle.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": paddle.tanh,
    "relu": nn.functional.relu,
    "gelu": nn.functional.gelu,
    "gelu_tanh": _gelu_tanh,
}


def dense(
    inputs: int, outputs: int, start: tuple[np.ndarray | None, np.ndarray] | None = None
) -> Any:
    """A dense layer that starts from a pretrained weight and bias, or else small, as in BERT."""
    layer = nn.Linear(inputs, outputs, weight_attr=nn.initializer.Normal(std=0.02))
    if start is not None:
        assign(layer.weight, start[0])
        assign(layer.bias, start[1])
    return layer


def merged(logits: Tensor, target: Target, key: str = "labels") -> Tensor:
    """From [..., outputs] to [..., labels], as `Merge.apply` does for arrays."""
    if key not in target.merges:
        return logits
    merge = target.merges[key]
    places, offsets = merge.groups(getattr(target, key))
    axis = logits.ndim - 1
    taken = paddle.gather(logits.astype("float32"), paddle.to_tensor(places.ravel()), axis=axis)
    grouped = taken.reshape([0] * axis + list(places.shape)) / merge.temperature
    grouped = grouped + paddle.to_tensor(offsets)
    top = grouped.max(axis=-1)
    return (top + (grouped - top.unsqueeze(-1)).exp().sum(axis=-1).log()) * merge.temperature


def unit(vectors: Tensor) -> Tensor:
    return vectors / paddle.sqrt((vectors * vectors).sum(axis=-1, keepdim=True) + 1e-12)


def assign(parameter: Tensor, array: np.ndarray | None) -> None:
    shape = [] if array is None else list(array.shape)
    if shape != list(parameter.shape):
        raise PalmError(
            f"The pretrained head has weights of the shape {shape}, but this "
            f"backbone needs {list(parameter.shape)}. Use the model of `init_from` as the backbone."
        )
    parameter.set_value(np.array(array, np.float32))


def check_activation(name: str | None) -> str | None:
    if name is not None and name not in ACTIVATIONS:
        raise PalmError(f"`activation` is {name!r}. {suggest(name, ACTIVATIONS)}")
    return name


def check_target(head: Head, kind: type[Target]) -> None:
    if not isinstance(head.target, kind):
        raise PalmError(
            f"This {type(head).__name__} head needs a {kind.__name__} target or a column's name, "
            f"not a {type(head.target).__name__} target."
        )

"""A head as plain layers of arrays, for a library that has no palm to run it."""

from typing import Literal, NamedTuple

import numpy as np

from palm.runtime import nn

Pair = tuple[np.ndarray, np.ndarray]


class Dense(NamedTuple):
    weight: np.ndarray
    """[inputs, outputs]"""
    bias: np.ndarray
    activation: str | None = None
    normalize: bool = False
    """Whether its input is first scaled to length 1."""

    @classmethod
    def of(cls, layer: nn.Layer, activation: str | None = None) -> "Dense":
        return cls(layer.weight.numpy(), layer.bias.numpy(), activation)


class Stack(NamedTuple):
    reads: Literal["pooled", "first", "tokens"]
    layers: tuple[Dense, ...] = ()
    unit: bool = False
    """Whether the result is scaled to length 1."""
    norm: Pair | None = None
    word_bias: np.ndarray | None = None
    """With these two, the result is normed and then scored against the encoder's word table."""

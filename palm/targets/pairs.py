"""A bi-encoder's output for a pair, from the unit vectors of its two texts.

Each text has windows of its own, so a graph gives only their vectors and the head's dense layer.
The pair is scored here: on tensors for the loss, and on arrays for the answer.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from palm.attrs import BATCH, Attr, Attrs
from palm.targets.pooling import WindowPooling

OUTPUTS: Attrs = {"vectors": Attr((BATCH, -1)), "weight": Attr((-1, -1)), "bias": Attr((-1,))}
POOLING = WindowPooling("vectors", signed=True, unit=True)


def pair_logits(first: Any, second: Any, weight: Any, bias: Any) -> Any:
    """A dense layer on the cosine and both vectors [..., H]. Its `weight` is [1 + 2H, K]."""
    end = 1 + first.shape[-1]
    cosine = (first * second).sum(-1)[..., None]
    return cosine * weight[0] + first @ weight[1:end] + second @ weight[end:] + bias


def pair_cosines(texts: Iterable[np.ndarray]) -> np.ndarray:
    """[pairs, 1], from the vectors [windows, H] of each pair's first text and then its second."""
    units = (own / np.linalg.norm(own, axis=1, keepdims=True).clip(1e-6) for own in texts)
    vectors = np.stack([POOLING.pool(own) for own in units])
    return (vectors[::2] * vectors[1::2]).sum(axis=1, keepdims=True)

"""Fewer feed-forward units in each layer, refitted to give what all of them gave."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from palm.analysis.shrinking.cutting import Units
from palm.attrs import Arrays
from palm.kernels.interface import Affine
from palm.kernels.plain import PlainKernels
from palm.model.model import Model, to_tensors
from palm.runtime import Tensor, paddle

_ROUNDS = 24
_DAMPING = 0.01
"""Of the units' mean energy. Where the rows say little, it holds a weight at what it was."""


class _Listening(PlainKernels):
    """Sums the products of each two inputs of some dense layers, over the tokens that pass."""

    def __init__(self, layers: Iterable[Affine]) -> None:
        self.products = {id(one): np.zeros((one.weight.shape[0],) * 2) for one in layers}

    def dense(self, tokens: Tensor, dense: Affine) -> Tensor:
        if id(dense) in self.products:
            inputs = tokens.numpy()
            self.products[id(dense)] += inputs.T @ inputs
        return super().dense(tokens, dense)


def best_units(
    model: Model, sample: Iterable[tuple[Arrays, Sequence[str]]], count: int
) -> Mapping[str, Units]:
    """For each shared or private layer, by name. `sample` has batches, each with its heads."""
    contractions = {
        name.removesuffix(".contract"): layer
        for name, layer in model.named_sublayers()
        if name.endswith(".contract") and not name.startswith("heads.")
    }
    usual, listening = model.backbone.kernels, _Listening(contractions.values())
    model.backbone.use_kernels(listening)
    with model.mode(training=False), paddle.no_grad():
        for inputs, heads in sample:
            model.features(to_tensors(inputs), heads)
    model.backbone.use_kernels(usual)
    return {
        name: _prune(listening.products[id(layer)], layer.weight.numpy(), count)
        for name, layer in contractions.items()
    }


def _prune(products: np.ndarray, weight: np.ndarray, count: int) -> Units:
    """Optimal Brain Surgeon (Hassibi and Stork, 1993), on a few whole units at a time.

    Those go for which the others can best stand in, and least squares hands their work over.
    """
    damping = _DAMPING * products.diagonal().mean() or 1.0
    inverse = np.linalg.inv(products + damping * np.eye(len(products)))
    kept, step = np.arange(len(weight)), math.ceil((len(weight) - count) / _ROUNDS)
    while len(kept) > count:
        order = np.argsort(np.square(weight).sum(axis=1) / inverse.diagonal())
        gone, left = map(np.sort, np.split(order, [min(step, len(kept) - count)]))
        across = inverse[np.ix_(gone, left)]
        shares = np.linalg.solve(inverse[np.ix_(gone, gone)], across).T
        kept, weight = kept[left], weight[left] - shares @ weight[gone]
        inverse = inverse[np.ix_(left, left)] - shares @ across
    return Units(kept, weight.astype(np.float32))

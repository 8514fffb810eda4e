"""Fewer feed-forward units in each layer, refitted to give the heads what all of them gave."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial

import numpy as np

from palm.kernels.interface import Affine, Layout
from palm.kernels.plain import PlainKernels
from palm.model.model import Model
from palm.runtime import Tensor
from palm.tools.shrink.cutting import Units
from palm.training.run.signals import postponing_signals

_ROUNDS = 24
_DAMPING = 0.01
"""Of the units' mean energy. Where the rows say little, it holds a weight at what it was."""
_FLOOR = 0.1
"""What a token or a direction counts for if no loss depends on it. On average, each adds 1."""


def best_units(
    model: Model, passes: Iterable[Callable[[], object]], count: int
) -> dict[str, Units]:
    """For each shared or private layer, by name.

    Each of the `passes` runs the model on a batch, and backward too if the batch has labels.
    """
    pruners = {
        name.removesuffix(".contract"): _Pruner(layer)
        for name, layer in model.named_sublayers()
        if name.endswith(".contract") and not name.startswith("heads.")
    }
    usual = model.backbone.kernels
    model.backbone.use_kernels(_Recording({id(one.layer): one for one in pruners.values()}))
    for run in passes:
        # Paddle makes an OSError of any exception in a backward pass.
        with postponing_signals():
            run()
        for pruner in pruners.values():
            pruner.add_up()
    model.backbone.use_kernels(usual)
    return {name: pruner.prune(count) for name, pruner in pruners.items()}


class _Pruner:
    """Optimal Brain Surgeon (Hassibi and Stork, 1993), on whole units of one layer.

    An error counts by how much the loss depends on its token, and on its direction.
    """

    def __init__(self, layer: Affine) -> None:
        self.layer = layer
        self._of_units, self._of_outputs = (np.zeros((size, size)) for size in layer.weight.shape)
        self._units: np.ndarray | None = None
        self._worth: np.ndarray | float = 0.0

    def see(self, units: Tensor, outputs: Tensor, lengths: np.ndarray) -> None:
        self._units = units.numpy()
        if not outputs.stop_gradient:
            outputs.register_hook(partial(self._see_gradient, lengths))

    def _see_gradient(self, lengths: np.ndarray, given: Tensor) -> None:
        """Each window counts alike, or the few that the model gets wrong would decide."""
        gradient, windows = given.numpy(), np.arange(len(lengths)).repeat(lengths)
        squares = np.square(gradient, dtype=np.float64).sum(axis=1)
        means = (np.bincount(windows, squares)[windows] / lengths[windows]).clip(min=1e-60)
        gradient = gradient / np.sqrt(means)[:, None]
        self._of_outputs += gradient.T @ gradient
        self._worth = squares / means

    def add_up(self) -> None:
        if self._units is not None:
            weighted = self._units * np.sqrt(self._worth + _FLOOR, dtype=np.float32)[..., None]
            self._of_units += weighted.T @ weighted
        self._units, self._worth = None, 0.0

    def prune(self, count: int) -> Units:
        """Those go that the others can best stand in for. Least squares hands their work on."""
        inverse = np.linalg.inv(_damped(self._of_units, _DAMPING))
        directions, weight = _damped(self._of_outputs, _FLOOR), self.layer.weight.numpy()
        kept, step = np.arange(len(weight)), math.ceil((len(weight) - count) / _ROUNDS)
        while len(kept) > count:
            order = np.argsort((weight @ directions * weight).sum(axis=1) / inverse.diagonal())
            gone, left = map(np.sort, np.split(order, [min(step, len(kept) - count)]))
            across = inverse[np.ix_(gone, left)]
            shares = np.linalg.solve(inverse[np.ix_(gone, gone)], across).T
            kept, weight = kept[left], weight[left] - shares @ weight[gone]
            inverse = inverse[np.ix_(left, left)] - shares @ across
        return Units(kept, weight.astype(np.float32))


class _Recording(PlainKernels):
    """Shows each pruner what passes through its layer. They are keyed by the layers' ids."""

    def __init__(self, pruners: Mapping[int, _Pruner]) -> None:
        self._pruners = pruners

    def layout(self, mask: Tensor) -> Layout:
        self._lengths = mask.numpy().sum(axis=1)
        return super().layout(mask)

    def dense(self, tokens: Tensor, dense: Affine) -> Tensor:
        outputs = super().dense(tokens, dense)
        if pruner := self._pruners.get(id(dense)):
            pruner.see(tokens, outputs, self._lengths)
        return outputs


def _damped(products: np.ndarray, share: float) -> np.ndarray:
    return products + (share * products.diagonal().mean() or 1.0) * np.eye(len(products))

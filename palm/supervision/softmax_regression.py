"""Softmax regression that is drawn towards a prior and can go on from an earlier fit.

scikit-learn's takes neither soft labels nor a prior, and self-training needs both.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import minimize

_BIAS_INPUT = 0.3
"""The constant input of the bias. It is under 1, so that a few rows move the bias little."""


class Dense(NamedTuple):
    """A `weight` [H, K] and a `bias` [K]."""

    weight: np.ndarray
    bias: np.ndarray

    def logits(self, vectors: np.ndarray) -> np.ndarray:
        return vectors @ self.weight + self.bias

    def times(self, factor: float) -> "Dense":
        return Dense(np.float32(factor) * self.weight, np.float32(factor) * self.bias)


class Scaling(NamedTuple):
    """What centres vectors and gives them a length of about 1."""

    centre: np.ndarray
    scale: float

    @classmethod
    def of(cls, vectors: np.ndarray) -> "Scaling":
        centre = vectors.mean(axis=0)
        return cls(centre, float(np.sqrt(np.square(vectors - centre).sum(axis=1).mean())) or 1.0)

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        return (vectors - self.centre) / self.scale

    def on_raw(self, layer: Dense) -> Dense:
        """The layer that gives on raw vectors what this one gives on scaled ones."""
        weight = layer.weight / self.scale
        return Dense(weight, layer.bias - self.centre @ weight)

    def on_scaled(self, layer: Dense) -> Dense:
        return Dense(layer.weight * self.scale, layer.logits(self.centre))


def fit_softmax(
    vectors: np.ndarray,
    wanted: np.ndarray,
    scaling: Scaling,
    *,
    prior: Dense,
    variance: float,
    steps: int,
    start: Dense | None = None,
) -> Dense:
    """The layer that gives `wanted` [N, K] from `vectors` [N, H]. All layers read raw vectors.

    Args:
        wanted: Each row's label probabilities, times the weight of the row.
        variance: How far a weight may lie from the prior's, on scaled vectors.
        steps: Iterations of L-BFGS.
    """
    inputs = np.pad(scaling(vectors), [(0, 0), (0, 1)], constant_values=_BIAS_INPUT)
    mean, first = (_stacked(scaling.on_scaled(layer)) for layer in (prior, start or prior))
    row_weights = wanted.sum(axis=1, keepdims=True)
    # In this basis the loss curves about alike in all directions, so a few steps are enough.
    curvature = inputs.T @ (row_weights * inputs) / max(wanted.shape[1], 4)
    identity = np.eye(len(curvature))
    basis = solve_triangular(cholesky(curvature + identity / variance), identity).astype(np.float32)

    def moved(change: np.ndarray) -> np.ndarray:
        return first + basis @ change.reshape(first.shape).astype(np.float32)

    def cost(change: np.ndarray) -> tuple[float, np.ndarray]:
        weights = moved(change)
        loss, slope = cross_entropy(inputs @ weights, wanted)
        gradient = inputs.T @ slope + (weights - mean) / variance
        penalty = float(np.square(weights - mean).sum()) / (2 * variance)
        return loss + penalty, (basis.T @ gradient).ravel().astype(np.float64)

    options = {"maxiter": steps}
    found = minimize(cost, np.zeros(first.size), jac=True, method="L-BFGS-B", options=options)
    weights = moved(found.x)
    return scaling.on_raw(Dense(weights[:-1], weights[-1] * _BIAS_INPUT))


def cross_entropy(logits: np.ndarray, wanted: np.ndarray) -> tuple[float, np.ndarray]:
    """The sum over all rows, and its gradient in the logits."""
    logits = logits - logits.max(axis=1, keepdims=True)
    odds = np.exp(logits)
    totals, row_weights = odds.sum(axis=1, keepdims=True), wanted.sum(axis=1, keepdims=True)
    loss = (row_weights * np.log(totals)).sum() - (wanted * logits).sum()
    return float(loss), odds * (row_weights / totals) - wanted


def _stacked(layer: Dense) -> np.ndarray:
    return np.vstack([layer.weight, layer.bias / _BIAS_INPUT]).astype(np.float32)

"""A linear probe on the frozen vectors of long texts' windows, under max pooling. No Paddle."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize

from palm.supervision.linear import Form, linear_loss
from palm.targets.pooling import WindowPooling

_INVERSE_L2, _MOST_ITERATIONS = 5.0, 60
_SHRINKAGE = 0.1


def fit_window_probe(
    texts: Sequence[np.ndarray],
    keys: Sequence[np.ndarray],
    wanted: np.ndarray,
    form: Form,
    pooling: WindowPooling,
) -> tuple[np.ndarray, np.ndarray]:
    """The weight [H, K] and bias [K] whose pooled outputs give `wanted` [N, K].

    The loss has many local minima, so the search starts from the windows that hold key tokens.

    Args:
        texts: For each, its windows' vectors.
        keys: For each, its windows' `key_scores`.
    """
    vectors, ends = np.concatenate(texts), np.cumsum(list(map(len, texts)))[:-1]
    centre = vectors.mean(axis=0)
    scale = float(np.sqrt(vectors.var(axis=0).sum())) or 1.0
    vectors = (vectors - centre) / scale
    first = _discriminants(vectors, np.split(vectors, ends), keys)
    if form == "value":
        first = (first[:, :1] - first[:, 1:]) / 4
    # The last input is a constant, whose weights are the bias.
    inputs = np.pad(vectors, [(0, 0), (0, 1)], constant_values=1)
    first = np.pad(first, [(0, 1), (0, 0)])
    owners = np.repeat(np.arange(len(texts)), list(map(len, texts)))

    def cost(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(first.shape).astype(np.float32)
        outputs = np.split(inputs @ weights, ends)
        loss, slope = linear_loss(np.array(list(map(pooling.pool, outputs))), wanted, form)
        chosen = np.concatenate(list(map(pooling.chosen, outputs)))
        gradient = inputs.T @ (chosen * slope[owners])
        gradient[:-1] += weights[:-1] / _INVERSE_L2
        penalty = float(np.square(weights[:-1]).sum()) / (2 * _INVERSE_L2)
        return loss + penalty, gradient.ravel().astype(np.float64)

    options = {"maxiter": _MOST_ITERATIONS}
    found = minimize(cost, first.ravel(), jac=True, method="L-BFGS-B", options=options)
    fitted = found.x.reshape(first.shape).astype(np.float32)
    weight = fitted[:-1] / scale
    return weight, fitted[-1] - centre @ weight


def _discriminants(
    vectors: np.ndarray, texts: Sequence[np.ndarray], keys: Sequence[np.ndarray]
) -> np.ndarray:
    """Fisher's linear discriminant between each label's key windows and all the centred ones."""
    pairs = zip(texts, keys, strict=True)
    sums = np.sum([text[own.argmax(axis=0)].T * own.max(axis=0) for text, own in pairs], axis=0)
    covariance = vectors.T @ vectors / len(vectors)
    ridge = _SHRINKAGE / len(covariance) * np.eye(len(covariance), dtype=np.float32)
    directions = np.linalg.solve(covariance + ridge, sums)
    return np.asarray(directions / (vectors @ directions).std(axis=0).clip(min=1e-6), np.float32)

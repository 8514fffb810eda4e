"""A regularised linear model on frozen vectors. No Paddle."""

from typing import Literal

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import expit, log_softmax

Form = Literal["softmax", "sigmoid", "value"]

_MOST_ITERATIONS = 60
_BIAS_PENALTY = 0.01
_TRUST_IN_NAMES = 0.25
_MOST_NAME_WEIGHT = 16


def one_hot(ids: np.ndarray, count: int, weights: np.ndarray | float = 1.0) -> np.ndarray:
    """[N, K]. With `weights` [K], a row sums to its class's weight, and the mean row to 1."""
    marks = (ids[:, None] == np.arange(count)) * weights
    return (marks / (marks.sum() / max(len(ids), 1) or 1)).astype(np.float32)


def fit_linear(
    vectors: np.ndarray,
    wanted: np.ndarray,
    form: Form,
    *,
    inverse_l2: float,
    names: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The weight [H, K] and bias [K] that give `wanted` [N, K] from `vectors` [N, H].

    Args:
        inverse_l2: The variance allowed to a weight, once the vectors are centred and of length 1.
        names: A vector for each label's name. Weights are drawn towards these and not towards 0,
            as far as the names alone are seen to predict the labels.
    """
    centre = vectors.mean(axis=0)
    scale = float(np.sqrt(np.square(vectors - centre).sum(axis=1).mean())) or 1.0
    inputs = np.pad((vectors - centre) / scale, [(0, 0), (0, 1)], constant_values=1)
    prior = np.zeros((inputs.shape[1], wanted.shape[1]), np.float32)
    if names is not None:
        prior[:-1] = _weigh_names(names, inputs[:, :-1], wanted)
    penalty = np.full((len(prior), 1), 1 / inverse_l2, np.float32)
    penalty[-1] *= _BIAS_PENALTY

    def cost(flat: np.ndarray) -> tuple[float, np.ndarray]:
        change = flat.reshape(prior.shape).astype(np.float32)
        loss, slope = linear_loss(inputs @ (prior + change), wanted, form)
        gradient = inputs.T @ slope + penalty * change
        return loss + float((penalty * change**2).sum()) / 2, gradient.ravel().astype(np.float64)

    options = {"maxiter": _MOST_ITERATIONS}
    found = minimize(cost, np.zeros(prior.size), jac=True, method="L-BFGS-B", options=options)
    fitted = prior + found.x.reshape(prior.shape).astype(np.float32)
    weight = fitted[:-1] / scale
    return weight, fitted[-1] - centre @ weight


def linear_loss(logits: np.ndarray, wanted: np.ndarray, form: Form) -> tuple[float, np.ndarray]:
    """The sum over all rows, and its gradient in the logits."""
    if form == "softmax":
        logs = log_softmax(logits, axis=1)
        return float(-(wanted * logs).sum()), np.exp(logs) * wanted.sum(
            axis=1, keepdims=True
        ) - wanted
    if form == "sigmoid":
        return float((np.logaddexp(0, logits) - wanted * logits).sum()), expit(logits) - wanted
    return float(np.square(logits - wanted).sum()) / 2, logits - wanted


def variance_explained(vectors: np.ndarray, wanted: np.ndarray) -> float:
    """The leave-one-out R² of ridge regression from `vectors` [N, H] to `wanted` [N, K]."""
    from sklearn.linear_model import RidgeCV

    if len(wanted) < 3 or not (variance := wanted.var(axis=0).mean()):
        return 0.0
    spread = float(np.sqrt(vectors.var(axis=0).sum())) or 1.0
    ridge = RidgeCV(alphas=np.logspace(-2, 3, 6)).fit(vectors / np.float64(spread), wanted)
    return float(1 + ridge.best_score_ / variance)


def _weigh_names(names: np.ndarray, inputs: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Names such as `3` or `LABEL_A` predict nothing, and so get no weight."""
    apart = names - names.mean(axis=0)
    directions = (apart / np.linalg.norm(apart, axis=1, keepdims=True).clip(1e-6)).T
    cosines = inputs @ directions
    best = minimize_scalar(
        lambda weight: linear_loss(weight * cosines, wanted, "softmax")[0],
        bounds=(0, _MOST_NAME_WEIGHT),
    )
    return _TRUST_IN_NAMES * best.x * directions

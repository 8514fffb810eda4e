"""Fitting scores to how often they are right, and measuring how well they fit."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from palm.attrs import Arrays
from palm.data.example import Example

BINS = 15
MOST_DEV_ROWS = 10_000
"""Of each head, on which it is calibrated. Their raw outputs are held at once."""
UNCALIBRATED = "has no labelled dev rows, so its scores are uncalibrated."

_REACH = 3.0
"""How far the logarithm of a temperature may lie from 0."""
_FEWEST_ROWS = 50
"""The dev rows that a label must have for a threshold of its own to be more than noise."""

Judged = tuple[float, bool]
"""A score, and whether what it was given for is right."""

T = TypeVar("T")


class DevRow(NamedTuple):
    """An annotated row with a head's raw outputs for each of its windows."""

    gold: Any
    outputs: Sequence[Arrays]
    example: Example


def spread(items: Sequence[T], most: int) -> Sequence[T]:
    """At most so many, from all over, as a file may be sorted by label."""
    count = min(most, len(items))
    return [items[at * len(items) // count] for at in range(count)]


def fit_temperature(
    scores_at: Callable[[float], Any], right: Sequence[bool], weights: np.ndarray | None = None
) -> float:
    """The temperature whose scores best foretell which answers are right.

    A standard normal prior on its logarithm holds it where the rows are few.
    """
    from scipy.optimize import minimize_scalar

    weights = np.ones(len(right)) if weights is None else weights
    # They sum to the effective sample size, as a few heavy rows are still only a few.
    counts = weights * weights.sum() / (weights @ weights or 1)
    targets = _smoothed(right, counts.sum())

    def loss(power: float) -> float:
        scores = np.asarray(scores_at(np.exp(power)), np.float64)
        yes, no = np.log(np.maximum([scores, 1 - scores], 1e-12))
        return float(power**2 / 2 - counts @ (targets * yes + (1 - targets) * no))

    bounds, options = (-_REACH, _REACH), {"xatol": 0.01}
    return float(np.exp(minimize_scalar(loss, bounds=bounds, method="bounded", options=options).x))


def _smoothed(right: Sequence[bool] | np.ndarray, count: float) -> np.ndarray:
    """Laplace's rule of succession. A few answers that are all right do not show certainty."""
    return (count * np.asarray(right, np.float64) + 1) / (count + 2)


def fitted_temperature(calibration: Mapping[str, Any]) -> float:
    """What logits are divided by, to give scores."""
    return float(calibration.get("temperature", 1.0))


def fit_sigmoid(logits: np.ndarray, right: np.ndarray) -> tuple[float, float]:
    """A temperature and a bias for yes-or-no logits, with standard normal priors likewise."""
    from scipy.optimize import minimize

    targets = _smoothed(right, right.size)

    def loss(point: np.ndarray) -> float:
        scaled = logits / np.exp(point[0]) + point[1]
        return float((np.logaddexp(0, scaled) - targets * scaled).sum() + point @ point / 2)

    power, bias = minimize(loss, np.zeros(2), bounds=[(-_REACH, _REACH), (None, None)]).x
    return float(np.exp(power)), float(bias)


def cuts(scores: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each threshold between two scores, the highest first; how many pass it; how many rightly."""
    order = np.argsort(-scores, kind="stable")
    ranked = scores[order]
    below = np.append(ranked[1:], 0.0)
    ends = np.flatnonzero(np.append(ranked[:-1] > ranked[1:], True))
    return (ranked + below)[ends] / 2, ends + 1, np.cumsum(right[order])[ends]


def fit_thresholds(
    scores: np.ndarray, right: np.ndarray, labels: np.ndarray, wanted: np.ndarray
) -> tuple[float, dict[int, float]]:
    """One threshold for all labels, and their own for those with rows enough.

    Args:
        scores: Of each candidate: one label for one row.
        right: Whether the row has that label.
        labels: The label's index.
        wanted: For each label, how many rows have it.
    """
    thresholds, given, hits = cuts(scores, right)
    f1 = 2 * hits / (given + wanted.sum())
    own = {}
    for label in np.intersect1d(np.flatnonzero(wanted >= _FEWEST_ROWS), labels).tolist():
        its, given, hits = cuts(scores[labels == label], right[labels == label])
        # Candidates raise the micro F1 as long as more than half that F1 of them are right.
        own[label] = float(its[np.argmax(hits - given * f1.max() / 2)])
    return float(thresholds[f1.argmax()]), own


def reliability(judged: Sequence[Judged]) -> list[tuple[float, float, int]]:
    """For each bin of scores that holds any: their mean, the share that is right, their count."""
    scores, right = np.array(judged, np.float64).T
    bins = np.minimum(np.nan_to_num(scores) * BINS, BINS - 1).astype(int)
    groups = (bins == one for one in np.unique(bins))
    return [(float(scores[g].mean()), float(right[g].mean()), int(g.sum())) for g in groups]


def calibration_error(judged: Sequence[Judged]) -> float:
    """The expected calibration error; 0 where nothing has a score."""
    bins = reliability(judged) if judged else []
    return sum(count * abs(score - right) for score, right, count in bins) / max(len(judged), 1)

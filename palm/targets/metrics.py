"""Arithmetic that several targets' predictions and scores share. No score is ever NaN."""

import math
from collections.abc import Mapping

import numpy as np

_FEW = 32
"""For so few numbers NumPy's calls cost more than the arithmetic."""


def share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0


def macro_f1(
    hits: Mapping[str, int], golds: Mapping[str, int], guesses: Mapping[str, int]
) -> float:
    """The mean F1 of the labels that are in the gold or were predicted, from counts by label."""
    labels = sorted(golds.keys() | guesses.keys())
    scores = (2 * hits.get(n, 0) / (golds.get(n, 0) + guesses.get(n, 0)) for n in labels)
    return share(sum(scores), len(labels))


def pearson(first: np.ndarray, second: np.ndarray) -> float:
    """The correlation, or 0 if either side is constant."""
    if not (np.ptp(first) > 0 and np.ptp(second) > 0):
        return 0.0
    first, second = first - first.mean(), second - second.mean()
    spread = float(np.linalg.norm(first) * np.linalg.norm(second))
    return max(-1.0, min(1.0, share(float(first @ second), spread)))


def ranks(values: np.ndarray) -> np.ndarray:
    """Ranks from 1, where equal values share their mean rank."""
    _, group, sizes = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(sizes) - (sizes - 1) / 2)[group]


def softmax(logits: np.ndarray, temperature: float = 1.0) -> np.ndarray:
    if logits.ndim == 1 and len(logits) <= _FEW:
        values = logits.tolist()
        largest = max(values)
        raised = [math.exp((value - largest) / temperature) for value in values]
        total = sum(raised)
        return np.array([power / total for power in raised])
    powers = np.exp((logits - logits.max()).astype(np.float64) / temperature)
    return powers / powers.sum()


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0.0, -logits, dtype=np.float64))

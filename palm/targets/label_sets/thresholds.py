"""The thresholds at which a multi-label head has the best F1."""

import numpy as np

from palm.targets.confidence import cuts

_FEWEST_ROWS = 50
"""The dev rows that a label must have for a threshold of its own to be more than noise."""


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

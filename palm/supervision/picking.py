"""Which rows to label: those that best stand for the others, weighted by a model's uncertainty."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np

from palm.supervision.probe import MOST_ROWS

_CANDIDATES, _PICKS_A_ROUND = 3000, 1000
"""Similarities are held for so many candidates at a time, until so many of them are picked."""
_UNCERTAINTY_POWER = 4
_SHORTLIST = 1 / 3
"""The most uncertain third of the rows has seven eighths of the weight."""
_NEAREST = 5
"""A candidate is compared with so many picked rows, to see if it repeats one."""


def weigh_by_uncertainty(uncertainties: Sequence[np.ndarray], count: int) -> np.ndarray:
    """Each row's weight, from each head's uncertainties; 0 for rows that are not worth encoding.

    Only their order counts, as the heads' scales differ.
    """
    from scipy.stats import rankdata

    ranks = rankdata(np.mean([rankdata(one) for one in uncertainties], axis=0))
    weights = (ranks / len(ranks)) ** _UNCERTAINTY_POWER
    kept = max(round(_SHORTLIST * len(ranks)), count * _CANDIDATES // _PICKS_A_ROUND)
    weights[np.argsort(-ranks, kind="stable")[kept:]] = 0
    return weights


def pick_covering(
    vectors: np.ndarray,
    count: int,
    *,
    weights: np.ndarray | None = None,
    labelled: np.ndarray | None = None,
    repeats: Callable[[int, int], bool] = lambda one, other: False,
) -> list[int]:
    """Up to `count` rows of `vectors` [N, H], which are in random order, the most useful first.

    It is greedy facility location: each pick raises most the weighted sum of every row's cosine
    with its nearest labelled or picked row.

    Args:
        labelled: The vectors of rows that have labels already.
        repeats: Whether two rows are so alike that only one may be picked.
    """
    from sklearn.preprocessing import normalize

    centre = vectors.mean(axis=0)
    directions = normalize(vectors - centre)
    weights = np.ones(len(vectors)) if weights is None else weights
    points = directions[:MOST_ROWS] * weights[:MOST_ROWS, None].astype(np.float32)
    covered = np.zeros(len(points), np.float32)
    if labelled is not None and len(labelled):
        covered = (normalize(labelled - centre) @ points.T).max(axis=0).clip(0)
    picked: list[int] = []
    picked_directions = np.empty_like(directions[:count])

    def accept(row: int) -> bool:
        cosines = picked_directions[: len(picked)] @ directions[row]
        if any(repeats(row, picked[at]) for at in np.argsort(-cosines)[:_NEAREST]):
            return False
        picked_directions[len(picked)] = directions[row]
        picked.append(row)
        return True

    waiting = list(range(len(vectors)))
    while waiting and len(picked) < count:
        left = dict(enumerate(waiting[:_CANDIDATES]))
        cosines = directions[waiting[:_CANDIDATES]] @ points.T
        for at in islice(_by_gain(cosines, covered), _PICKS_A_ROUND):
            if accept(left.pop(at)):
                np.maximum(covered, cosines[at], out=covered)
            if len(picked) == count:
                break
        waiting = [*waiting[_CANDIDATES:], *left.values()]
    return picked


def _by_gain(cosines: np.ndarray, covered: np.ndarray) -> Iterator[int]:
    """The candidate that would add most to `covered`, which the caller raises as it goes.

    Gains only fall, so one that still leads once it is brought up to date is the best.
    """
    heap = [(-np.inf, at) for at in range(len(cosines))]
    while heap:
        _, at = heapq.heappop(heap)
        gain = float(np.maximum(cosines[at] - covered, 0).sum())
        if heap and gain < -heap[0][0]:
            heapq.heappush(heap, (-gain, at))
        else:
            yield at

"""The difference between two ways of training, with an interval over both seeds and rows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from palm.datasets.scoring import Scored

LEVEL = 0.95
_MOST_GROUPS = 100


class Difference(NamedTuple):
    mean: float
    low: float
    high: float

    def verdict(self, *, lower_is_better: bool = False) -> str:
        if self.low <= 0 <= self.high:
            return "no clear difference"
        return "helped" if (self.mean > 0) != lower_is_better else "hurt"


def jackknife(scored: Scored) -> dict[str, list[float]]:
    """Each metric on all rows, and then with each of up to 100 groups of rows left out in turn.

    The groups follow from the number of rows alone, so they pair any two models' scores.
    """
    rows = len(scored.golds)
    groups = np.random.default_rng(0).permutation(rows) % _MOST_GROUPS
    scores = [scored.metrics()]
    for group in range(min(rows, _MOST_GROUPS)):
        kept = np.flatnonzero(groups != group).tolist()
        golds, predictions = (
            [side[i] for i in kept] for side in (scored.golds, scored.predictions)
        )
        scores.append(Scored(scored.target, golds=golds, predictions=predictions).metrics())
    return {metric: [float(score[metric]) for score in scores] for metric in scores[0]}


def difference(first: Sequence[Sequence[float]], second: Sequence[Sequence[float]]) -> Difference:
    """`first` less `second`, where each holds one metric's `jackknife` for each seed.

    Seeds and rows are crossed random effects. The spread between seeds and the jackknife over rows
    both hold the noise of single answers, so that is estimated apart and counted once.
    """
    gaps = np.subtract(first, second)
    whole, left_out = gaps[:, 0], gaps[:, 1:]
    seeds, groups = left_out.shape
    shared, for_rows = left_out.mean(axis=0), t_quantile(groups - 1) ** 2
    square = for_rows * (groups - 1) * shared.var()
    if seeds > 1:
        of_answers = (groups - 1) * (left_out - shared).var(axis=1).mean() / (seeds - 1)
        # Each part has its own t (Banerjee, 1961). One t for their sum, by Satterthwaite's degrees
        # of freedom, is too sure whenever three seeds happen to agree.
        of_seeds = t_quantile(seeds - 1) ** 2 * whole.var(ddof=1) / seeds
        square += max(of_seeds - for_rows * of_answers, 0.0)
    mean, margin = float(whole.mean()), math.sqrt(square)
    return Difference(mean, mean - margin, mean + margin)


def t_quantile(freedom: float) -> float:
    """The t within which LEVEL of Student's distribution lies, for a freedom of 1 or more."""
    # With t = √freedom · tan(angle), the density is a power of the cosine.
    edges = np.linspace(0, math.pi / 2, 2001)
    mass = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(np.interp(LEVEL * mass[-1], mass, edges[1:]))

"""How much one model's score differs from another's on the same rows, and how sure that is.

`compare`, `tune`, `shrink`, `diff` and int8 export all measure with this.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from palm.datasets.scoring import Scored
from palm.errors import PalmError
from palm.targets import Target

LEVEL = 0.95
_ONE_SIDED_90 = 1.282 / 1.96
"""A one-sided 90% bound lies at this share of a two-sided 95% margin."""
_MOST_GROUPS = 100
_CORRELATIONS = ("pearson", "spearman")


def metric_of(head: str, target: Target, best_metric: Sequence[str]) -> str:
    """The head's main metric, unless a job's `best_metric` names another."""
    return named_metric(head, best_metric) or target.metric


def named_metric(head: str, best_metric: Sequence[str]) -> str | None:
    named = (name.partition(".") for name in best_metric)
    return next((metric for whose, _, metric in named if whose == head and metric), None)


def points_lost(before: float, after: float, *, lower_is_better: bool) -> float:
    """The one definition of a drop. A gain is negative, and a score that is NaN has lost all."""
    lost = (after - before if lower_is_better else before - after) / _point(before, lower_is_better)
    # Rounded, so that one row in a hundred is one point and not a little more.
    return math.inf if math.isnan(lost) else round(lost, 9)


def check_max_drop(points: float) -> None:
    if not 0 <= points < math.inf:
        raise PalmError(f"--max-drop is {points:g}. Give a number of points, 0 or more.")


def _point(score: float, lower_is_better: bool) -> float:
    """0.01 of a share or a correlation, and 1% of a score that has its own unit, such as RMSE."""
    return (1 if _is_share(score, lower_is_better) else abs(score) or 1) / 100


def _is_share(score: float, lower_is_better: bool) -> bool:
    return not lower_is_better and abs(score) <= 1


def least_margin(score: float, lower_is_better: bool, rows: int) -> float:
    """Even if no row differs, up to three in as many others may: the rule of three."""
    return 3 / rows if _is_share(score, lower_is_better) else 0


@dataclass
class Reference:
    """One head's answers and metric, against which another model's on those rows are measured."""

    scored: Scored
    metric: str

    @cached_property
    def score(self) -> float:
        return self.scored.metrics()[self.metric]

    @property
    def lower_is_better(self) -> bool:
        return self.scored.target.lower_is_better(self.metric)

    @property
    def point(self) -> float:
        return _point(self.score, self.lower_is_better)

    @property
    def widest_gap(self) -> float:
        """By how much two scores can differ. A correlation runs from -1 to 1."""
        if not _is_share(self.score, self.lower_is_better):
            return math.inf
        return 2.0 if self.metric in _CORRELATIONS else 1.0

    def drop(self, score: float) -> float:
        return points_lost(self.score, score, lower_is_better=self.lower_is_better)

    def margin(self, other: Scored) -> float:
        """Half the width of the paired 95% interval of the difference, in the metric's unit."""
        rows = len(other.golds)
        if rows < 2:
            return math.inf
        gap = difference(*([jackknife(one)[self.metric]] for one in (other, self.scored)))
        return max(gap.high - gap.mean, least_margin(self.score, self.lower_is_better, rows))

    def most_drop(self, other: Scored) -> float:
        """The points that it may lose on new rows: a one-sided 90% bound."""
        margin = _ONE_SIDED_90 * self.margin(other) / self.point
        return self.drop(other.metrics()[self.metric]) + margin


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
    for group in range(min(rows, _MOST_GROUPS) if rows > 1 else 0):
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
    shared, for_rows = left_out.mean(axis=0), _t_quantile(groups - 1) ** 2
    square = for_rows * (groups - 1) * shared.var()
    if seeds > 1:
        of_answers = (groups - 1) * (left_out - shared).var(axis=1).mean() / (seeds - 1)
        # Each part has its own t (Banerjee, 1961). One t for their sum, by Satterthwaite's degrees
        # of freedom, is too sure whenever three seeds happen to agree.
        of_seeds = _t_quantile(seeds - 1) ** 2 * whole.var(ddof=1) / seeds
        square += max(of_seeds - for_rows * of_answers, 0.0)
    mean, margin = float(whole.mean()), math.sqrt(square)
    return Difference(mean, mean - margin, mean + margin)


def _t_quantile(degrees_of_freedom: int) -> float:
    return float(stdtrit(degrees_of_freedom, (1 + LEVEL) / 2))

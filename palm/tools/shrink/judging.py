"""What a smaller model loses on dev, in points."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from palm.datasets.scoring import Scored
from palm.tools.compare.intervals import difference, jackknife


@dataclass
class Yardstick:
    """One metric of one of the original's heads."""

    original: Scored
    metric: str

    @cached_property
    def score(self) -> float:
        return self.original.metrics()[self.metric]

    @property
    def point(self) -> float:
        """A hundredth: of 1 for a share or a correlation, else of the original's score."""
        return (1 if self._is_a_share else abs(self.score) or 1) / 100

    def drop(self, score: float) -> float:
        """A score that is no number has lost everything."""
        lost = (score - self.score if self._falls else self.score - score) / self.point
        # Rounded, so that one row in a hundred is one point and not a little more.
        return math.inf if math.isnan(lost) else round(lost, 9)

    def margin(self, smaller: Scored) -> float:
        """Half the width, in points, of the 95% interval over rows of a model's drop."""
        if len(smaller.golds) < 2:
            return math.inf
        ours, theirs = ([jackknife(one)[self.metric]] for one in (smaller, self.original))
        gap = difference(ours, theirs)
        # Even if no row differs, up to three in as many others may: the rule of three.
        unseen = 3 / len(smaller.golds) if self._is_a_share else 0
        return max(gap.high - gap.mean, unseen) / self.point

    @property
    def _is_a_share(self) -> bool:
        return not self._falls and abs(self.score) <= 1

    @property
    def _falls(self) -> bool:
        return self.original.target.lower_is_better(self.metric)


def too_few_rows(yardsticks: Mapping[str, Yardstick], max_drop: float) -> Iterator[str]:
    """What can be said before any model is tried."""
    for head, yardstick in yardsticks.items():
        if (rows := len(yardstick.original.golds)) * (max_drop or 1) < 100:
            yield (
                f"Head {head!r} has {rows} dev rows, so one row is worth about {100 / rows:.1f} "
                "points, and a smaller drop cannot be seen. Give more rows with --dev."
            )

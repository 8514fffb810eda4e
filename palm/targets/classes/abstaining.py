"""The score from which a classifier's answers keep a promised accuracy on new rows.

This is selective classification with a guarantee (Geifman and El-Yaniv, 2017): a threshold passes
if the binomial lower bound of its accuracy on dev reaches the promise. Among hundreds of
thresholds some would pass by luck, so they are tested in a fixed sequence from a few starts, as in
Learn then Test (Angelopoulos et al., 2021).
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import bdtrc

from palm.errors import PalmError
from palm.targets.confidence import MOST_DEV_ROWS, cuts
from palm.targets.options import check_number

NEVER_REACHED = 2.0
"""A threshold above every score."""

_RISK = 0.1
"""The share of dev sets whose threshold may break the promise."""
_NOTABLE_LOSS = 0.75
"""The user hears of it when the bound leaves less than this share of the answers."""


def check_abstain(rule: Any) -> dict[str, float]:
    if not isinstance(rule, Mapping) or list(rule) not in (["accuracy"], ["below"]):
        raise PalmError(f"`abstain` is {rule!r}. Give {{accuracy: 0.95}} or {{below: 0.6}}.")
    [(key, value)] = rule.items()
    wanted = f"its `{key}` a number above 0, up to 1"
    return {key: check_number("abstain", value, wanted, lambda share: 0 < share <= 1)}


def threshold_for(accuracy: float, scores: np.ndarray, right: np.ndarray) -> float:
    """The lowest threshold at which these rows show that new ones will have this accuracy."""
    if not len(scores):
        return NEVER_REACHED
    thresholds, answered, hits = cuts(scores, right)
    return float(thresholds[_passing(accuracy, answered, hits)].min(initial=NEVER_REACHED))


def shortfall(accuracy: float, scores: np.ndarray, right: np.ndarray) -> list[str]:
    """A warning if the promise costs many answers. It finishes a sentence about the head."""
    rows, promise = len(scores), f"an accuracy of {accuracy}"
    _, answered, hits = cuts(scores, right) if rows else np.zeros((3, 0), np.int64)
    hoped = answered[hits >= accuracy * answered].max(initial=0)
    if not hoped:
        return [
            f"reaches {promise} at no threshold on dev, so it abstains on every row. Lower "
            "`abstain.accuracy`, or train on more rows."
        ]
    sure = answered[_passing(accuracy, answered, hits)].max(initial=0)
    if sure >= _NOTABLE_LOSS * hoped:
        return []
    effect = f"answers only {sure / rows:.0%} of them" if sure else "abstains on every row"
    needed = _rows_to_answer(_NOTABLE_LOSS * hoped, accuracy, answered, hits)
    remedy = (
        f"It would take about {needed:,} such dev rows to answer {_NOTABLE_LOSS * hoped / rows:.0%}"
        if needed
        else f"Even {MOST_DEV_ROWS:,} such dev rows would not do"
    )
    return [
        f"has {rows:,} dev rows, too few to promise {promise} on new rows, so it {effect}. "
        f"{remedy}. Otherwise lower `abstain.accuracy`, or set `abstain: {{below: 0.9}}`, which "
        "promises nothing."
    ]


def _passing(accuracy: float, answered: np.ndarray, hits: np.ndarray) -> np.ndarray:
    """Which thresholds pass, given how many rows each answers and how many rightly.

    Each start has an equal part of the risk. From there the test goes down the thresholds until
    one fails, and what it has not lost by the next start is added to that one's part.
    """
    passed = np.zeros(len(answered), bool)
    if accuracy == 1:
        return passed
    # The chance of so many hits from a head that falls just short of the promise.
    chances = bdtrc(hits - 1, answered, accuracy)
    count = 1 + max(int(math.log2(answered[-1] / math.log(_RISK, accuracy))), 0)
    # The first start has just rows enough to pass if all are right, and each next twice as many.
    starts = math.log(_RISK / count, accuracy) * 2.0 ** np.arange(count)
    places = np.searchsorted(answered, starts.clip(max=answered[-1]))
    parts, risk = np.bincount(places, minlength=len(answered)) * _RISK / count, 0.0
    for at, (part, chance) in enumerate(zip(parts.tolist(), chances.tolist(), strict=True)):
        risk += part
        passed[at] = chance < risk
        risk = risk if passed[at] else 0.0
    return passed


def _rows_to_answer(
    wanted: float, accuracy: float, answered: np.ndarray, hits: np.ndarray
) -> int | None:
    """The size of a dev set, with these rows' shares, at which `wanted` of these are answered."""
    rows = size = int(answered[-1])
    while (size := int(float(f"{1.2 * size + 1:.2g}"))) <= MOST_DEV_ROWS:
        more, wrong = (np.rint(n * size / rows).astype(int) for n in (answered, answered - hits))
        if answered[_passing(accuracy, more, more - wrong)].max(initial=0) >= wanted:
            return size
    return None

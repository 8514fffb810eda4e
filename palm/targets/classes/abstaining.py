"""When a classifier leaves a row to a person."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from palm.errors import PalmError
from palm.targets.confidence import cuts
from palm.targets.options import check_number

NEVER_REACHED = 2.0
"""A threshold above every score."""


def check_abstain(rule: Any) -> dict[str, float]:
    if not isinstance(rule, Mapping) or list(rule) not in (["accuracy"], ["below"]):
        raise PalmError(f"`abstain` is {rule!r}. Give {{accuracy: 0.95}} or {{below: 0.6}}.")
    [(key, value)] = rule.items()
    wanted = f"its `{key}` a number above 0, up to 1"
    return {key: check_number("abstain", value, wanted, lambda share: 0 < share <= 1)}


def threshold_for(accuracy: float, scores: np.ndarray, right: np.ndarray) -> float:
    """The threshold that answers the most rows at this accuracy or better."""
    thresholds, answered, hits = cuts(scores, right)
    return float(thresholds[hits / answered >= accuracy].min(initial=NEVER_REACHED))

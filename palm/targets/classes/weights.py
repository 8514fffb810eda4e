"""How much each class counts: in the loss, in a head's first weights, in scores and calibration."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from palm.errors import PalmError, suggest
from palm.targets.options import check_amount
from palm.targets.spelling import spell_label

ClassWeights = Literal["balanced"] | Mapping[str, float]
LEAST_WEIGHT = 1e-4
"""Stands in for 0 where a weight multiplies a class's odds."""


def check_class_weights(given: Any, labels: Sequence[str]) -> ClassWeights:
    """A head's `class_weights`, with each label spelled as the head has it."""
    if not isinstance(given, Mapping):
        return "balanced"
    weights = {}
    for key, weight in given.items():
        if (name := spell_label(key)) is None or name not in labels:
            hint = suggest(key, labels, noun="labels")
            raise PalmError(f"`class_weights` names {key!r}, which is no label. {hint}")
        weights[name] = check_amount(f"class_weights.{name}", weight)
    if not any(weights.get(name, 1.0) for name in labels):
        raise PalmError("`class_weights` are all 0, so nothing would be learned. Raise one.")
    return weights


def weights_of(
    names: Sequence[str], rule: ClassWeights | None, counts: Mapping[str, int]
) -> np.ndarray:
    """The weight of each name. `balanced` gives every label of `counts` the same total."""
    if rule == "balanced":
        fair = sum(counts.values()) / max(len(counts), 1)
        rule = {name: fair / count for name, count in counts.items()}
    return np.array([(rule or {}).get(name, 1.0) for name in names], np.float64)

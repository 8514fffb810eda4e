"""The one rule that scores every trial, and how much of a gain is noise."""

import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from palm.errors import PalmError
from palm.tools.compare.intervals import LEVEL, difference, jackknife
from palm.training.run.fitting import Fit

Resamples = Sequence[Sequence[float]]
"""For each metric of the rule, its `jackknife`, signed so that higher is better."""


def rule_of(fit: Fit) -> list[dict[str, Any]]:
    """The metrics that choose a run's best model, each with the dev rows that it is taken on."""
    if not fit.selection.metrics:
        raise PalmError(
            "Trials are judged on dev, and no head has dev labels that can judge it. Give a task "
            "that is not auxiliary a `dev` file, or hold rows out with `dev: 0.2`."
        )
    corpora = {head: task.corpus for task in fit.trainer.tasks.values() for head in task.heads}
    rule = []
    for head, metric in fit.selection.metrics:
        dev, target = corpora[head].held_out["dev"], corpora[head].targets[head]
        pairs = zip(dev.examples, dev.golds[head], strict=True)
        rows = [example.row for example, gold in pairs if gold is not None]
        content = json.dumps([target.label, rows], default=str)
        rule.append(
            {
                "head": head,
                "metric": metric,
                "lower_is_better": target.lower_is_better(metric),
                "rows": len(rows),
                "content": hashlib.sha256(content.encode()).hexdigest(),
            }
        )
    return rule


def resample(fit: Fit, rule: Sequence[Mapping[str, Any]]) -> Resamples:
    """Of a run that has ended."""
    if "dev" not in fit.trainer.scored:
        fit.trainer.evaluate("dev")
    scored = fit.trainer.scored["dev"]
    return [
        [
            round(-score if part["lower_is_better"] else score, 7)
            for score in jackknife(scored[part["head"]])[part["metric"]]
        ]
        for part in rule
        if part["rows"] > 1
    ]


def noise(best: Resamples, first: Resamples, rivals: int) -> float | None:
    """The gain that other dev rows could undo, for the best of so many tries at beating `first`."""
    by_length = defaultdict(list)
    for ours, theirs in zip(best, first, strict=True):
        by_length[len(ours)].append(np.subtract(ours, theirs) / len(best))
    # Heads on the same rows err together, so their gaps are added before the spread is taken.
    gaps = [np.sum(alike, axis=0) for alike in by_length.values()]
    found = [difference([gap.tolist()], [[0.0] * len(gap)]) for gap in gaps]
    margin = math.hypot(*(one.high - one.mean for one in found))
    # The best of many is ahead by luck more often than any one is: Bonferroni's correction.
    many, one = (NormalDist().inv_cdf((1 - LEVEL) / 2 / count) for count in (rivals, 1))
    return margin * many / one if found and math.isfinite(margin) else None

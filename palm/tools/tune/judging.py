"""The one rule that scores every trial, how much of a gain is noise, and `trials.json`."""

import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from statistics import NormalDist
from typing import Any, cast

import numpy as np
from optuna.trial import FrozenTrial, TrialState

from palm.errors import PalmError
from palm.inference.differences import LEVEL, difference, jackknife
from palm.tools.report.files import FORMAT_VERSION
from palm.tools.report.records import StudySummary
from palm.training.run.fitting import Fit

Resamples = Sequence[Sequence[float]]
"""For each metric of the rule, its `jackknife`, signed so that higher is better."""

_STATES = {TrialState.COMPLETE: "done", TrialState.PRUNED: "pruned", TrialState.FAIL: "failed"}
_NOTED = ("values", "overrides", "dev", "steps", "seconds", "error")


@dataclass(frozen=True)
class Criterion:
    """One of the metrics whose mean is a trial's score."""

    head: str
    metric: str
    lower_is_better: bool
    rows: int


@dataclass(frozen=True)
class Rule:
    """The metrics that choose a run's best model, and a checksum of their dev rows."""

    parts: list[Criterion]
    checksum: str

    @classmethod
    def of(cls, fit: Fit) -> "Rule":
        if not fit.selection.metrics:
            raise PalmError(
                "Trials are judged on dev, and no head has dev labels that can judge it. Give a "
                "task that is not auxiliary a `dev` file, or hold rows out with `dev: 0.2`."
            )
        corpora = {head: task.corpus for task in fit.trainer.tasks.values() for head in task.heads}
        parts, digest = [], hashlib.sha256()
        for head, metric in fit.selection.metrics:
            dev, target = corpora[head].held_out["dev"], corpora[head].targets[head]
            pairs = zip(dev.examples, dev.golds[head], strict=True)
            rows = [example.row for example, gold in pairs if gold is not None]
            digest.update(json.dumps([target.label, rows], default=str).encode())
            parts.append(Criterion(head, metric, target.lower_is_better(metric), len(rows)))
        return cls(parts, digest.hexdigest())

    def resample(self, fit: Fit) -> Resamples:
        """Of a run that has ended."""
        if "dev" not in fit.trainer.scored:
            fit.trainer.evaluate("dev")
        return [
            [
                round(-score if part.lower_is_better else score, 7)
                for score in jackknife(fit.trainer.scored["dev"][part.head])[part.metric]
            ]
            for part in self.parts
            if part.rows > 1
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


def best_of(trials: Sequence[FrozenTrial]) -> FrozenTrial | None:
    """Of equals the earlier, so that the job as it stands is only ever beaten."""
    done = [trial for trial in trials if trial.state == TrialState.COMPLETE]
    return max(done, key=lambda trial: trial.values[0], default=None)


def summarise(
    trials: Sequence[FrozenTrial], ranges: Mapping[str, str], rule: Rule, evaluations: int
) -> StudySummary:
    """Scores are in the metrics' own sign, unless the rule has metrics of both kinds."""
    lower = all(part.lower_is_better for part in rule.parts)
    best, gain, margin, sign = best_of(trials), None, None, -1 if lower else 1
    if best and best.number and trials[0].state == TrialState.COMPLETE:
        gain = best.values[0] - trials[0].values[0]
        sides = (best.user_attrs["resamples"], trials[0].user_attrs["resamples"])
        margin = noise(*sides, rivals=sum(t.state in _STATES for t in trials[1:]))

    def described(trial: FrozenTrial) -> dict[str, Any]:
        curve = sorted(trial.intermediate_values.items())
        return {
            "number": trial.number,
            "state": _STATES.get(trial.state, "unfinished"),
            "score": None if trial.value is None else sign * trial.value,
            "curve": [[at / evaluations, sign * value] for at, value in curve],
        } | {key: trial.user_attrs.get(key) for key in _NOTED}

    summary = {
        "format_version": FORMAT_VERSION,
        "ranges": dict(ranges),
        "rule": list(map(asdict, rule.parts)),
        "lower_is_better": lower,
        "best": best and best.number,
        "gain": gain,
        "noise": margin,
        "trials": list(map(described, trials)),
    }
    return cast(StudySummary, summary)

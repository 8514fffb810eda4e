"""A study as plain data: `trials.json`, from which its table and its page are made."""

from collections.abc import Mapping, Sequence
from typing import Any

from optuna.trial import FrozenTrial, TrialState

from palm.tools.report.files import FORMAT_VERSION
from palm.tools.tune.judging import noise

_STATES = {TrialState.COMPLETE: "done", TrialState.PRUNED: "pruned", TrialState.FAIL: "failed"}


def best_of(trials: Sequence[FrozenTrial]) -> FrozenTrial | None:
    """Of equals the earlier, so that the job as it stands is only ever beaten."""
    done = [trial for trial in trials if trial.state == TrialState.COMPLETE]
    return max(done, key=lambda trial: trial.values[0], default=None)


def summarise(
    trials: Sequence[FrozenTrial],
    ranges: Mapping[str, str],
    rule: Sequence[Mapping[str, Any]],
    stages: int,
) -> dict[str, Any]:
    """Scores are in the metrics' own sign, unless the rule has metrics of both kinds."""
    lower = all(part["lower_is_better"] for part in rule)
    best, gain, margin = best_of(trials), None, None
    if best and best.number and trials[0].state == TrialState.COMPLETE:
        gain = best.values[0] - trials[0].values[0]
        sides = (best.user_attrs["resamples"], trials[0].user_attrs["resamples"])
        margin = noise(*sides, rivals=sum(t.state in _STATES for t in trials[1:]))
    return {
        "format_version": FORMAT_VERSION,
        "ranges": dict(ranges),
        "rule": [{key: part[key] for key in part if key != "content"} for part in rule],
        "lower_is_better": lower,
        "best": best and best.number,
        "gain": gain,
        "noise": margin,
        "trials": [_trial(trial, -1 if lower else 1, stages) for trial in trials],
    }


def _trial(trial: FrozenTrial, sign: int, stages: int) -> dict[str, Any]:
    return {
        "number": trial.number,
        "state": _STATES.get(trial.state, "unfinished"),
        "score": None if trial.value is None else sign * trial.value,
        "curve": [[at / stages, sign * v] for at, v in sorted(trial.intermediate_values.items())],
        **{
            key: trial.user_attrs.get(key)
            for key in ("values", "overrides", "dev", "steps", "seconds", "error")
        },
    }

"""The values of the next trial, from Optuna's samplers."""

from collections.abc import Mapping
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from palm.tools.tune.ranges import Choices, Interval, Range, spell

_AT_RANDOM = 5
"""Trials before TPE has enough to go by."""
_GUIDED_DRAWS, _RANDOM_DRAWS = 5, 2000


def propose(study: optuna.Study, ranges: Mapping[str, Range], seed: int) -> dict[str, Any] | None:
    """Values that no trial has had, as a repeat would score the same; None if there are none.

    They follow from the seed and the trials so far, so stopping a study does not change it.
    """
    tried = [trial.user_attrs["values"] for trial in study.get_trials(deepcopy=False)]
    seed = (seed * 100_003 + len(tried)) % 2**32
    guided = optuna.samplers.TPESampler(n_startup_trials=_AT_RANDOM, seed=seed, multivariate=False)
    samplers = [guided] * _GUIDED_DRAWS + [optuna.samplers.RandomSampler(seed)] * _RANDOM_DRAWS
    blank = optuna.trial.create_trial(state=optuna.trial.TrialState.RUNNING)
    spread = distributions(ranges)
    for sampler in samplers:
        values = {
            key: _value(span, sampler.sample_independent(study, blank, key, spread[key]))
            for key, span in ranges.items()
        }
        if values not in tried:
            return values
    return None


def distributions(ranges: Mapping[str, Range]) -> dict[str, BaseDistribution]:
    return {key: _distribution(span) for key, span in ranges.items()}


def parameters(ranges: Mapping[str, Range], values: Mapping[str, Any]) -> dict[str, Any]:
    """The values as Optuna holds them. Those of the job as it stands may lie outside the ranges."""
    return {
        key: values[key]
        if isinstance(span, Interval)
        else spell(span.corners[span.corners.index(values[key])])
        for key, span in ranges.items()
        if values[key] in span
    }


def _distribution(span: Range) -> BaseDistribution:
    if isinstance(span, Choices):
        return CategoricalDistribution([spell(choice) for choice in span.corners])
    if span.is_whole:
        return IntDistribution(int(span.low), int(span.high), log=span.log)
    return FloatDistribution(span.low, span.high, log=span.log)


def _value(span: Range, drawn: Any) -> Any:
    if isinstance(span, Interval):
        return span.rounded(drawn)
    return next(choice for choice in span.corners if spell(choice) == drawn)

"""A linear probe on frozen sentence vectors, from labels, label names, weak labels and text.

Up to three classifiers are fitted: on the gold rows alone, with the weak rows too, and by
self-training on all rows. The probe is their weighted sum, with the weights that best predict
gold rows which the classifiers did not see. No Paddle.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from palm.supervision.classifiers import Classifiers, Labelled
from palm.supervision.softmax_regression import Dense, cross_entropy
from palm.targets.spelling import as_words

__all__ = ["MOST_ROWS", "Labelled", "Probe", "Trial", "fit_probe", "says_nothing"]

MOST_ROWS = 20_000
"""The unlabelled and weak rows to give at most. The search for neighbours takes their square."""

_FOLDS = 5
_ENOUGH_JUDGES = 400
"""No further fold is fitted once so many rows are held out."""
_CLUSTERED = 0.55
"""The kappa of neighbours from which self-training is trusted until gold rows speak against it."""
_USUAL_TRUST = 0.9
_TRUST_VARIANCE = 0.1
_LEAST_TRUST = 0.1

_KIND = "label|class|category|cat|cluster|group|intent|topic|type|tag|code|id"
_CODE = re.compile(rf"[\W\d]*|[a-z]|({_KIND}|[a-z])\W*\d[\W\d]*|({_KIND}) [a-z]")


@dataclass(frozen=True)
class Trial:
    """What the unlabelled and weak rows gave, on gold rows that were held out."""

    dev_rows: int
    cross_validated_rows: int
    accuracy_without: float | None
    """That of the gold rows and the names alone. None if no row could be held out."""
    accuracy_with: float | None
    """That of the best mixture. If it is the lower, the probe is the one without."""
    kappa: float | None
    """How far neighbouring texts get one class, from 0 to 1. With no row held out, it decides."""


@dataclass(frozen=True)
class Probe:
    """A dense layer on the raw vectors, and what it has learned from."""

    weight: np.ndarray
    bias: np.ndarray
    uses_unlabelled: bool
    uses_weak: bool
    trial: Trial | None
    """None if there were no such rows."""


class _Judges(NamedTuple):
    """Gold `ids` [N], and the `logits` [classifiers, N, K] of fits that did not see them."""

    logits: np.ndarray
    ids: np.ndarray

    def accuracy(self, trust: np.ndarray) -> float:
        return float((np.tensordot(trust, self.logits, 1).argmax(axis=1) == self.ids).mean())


def says_nothing(name: str) -> bool:
    """Whether a label's name is a mere code, such as `3`, `B`, `c12` or `LABEL_3`."""
    return bool(_CODE.fullmatch(as_words(name).casefold().strip()))


def fit_probe(
    gold: Labelled,
    *,
    classes: int,
    names: np.ndarray | None = None,
    unlabelled: np.ndarray | None = None,
    weak: Labelled | None = None,
    dev: Labelled | None = None,
    seed: int = 0,
) -> Probe:
    """Fit a probe. `gold` may have no rows, of shape [0, H], if there are `names` or `weak` rows.

    Args:
        names: A vector for each class's name or description, [K, H].
        dev: Rows that only judge how far the unlabelled and weak rows are trusted.
    """
    none = gold.take(slice(0))
    weak, dev = weak or none, dev or none
    unlabelled = none.vectors if unlabelled is None else unlabelled
    # Copies of a text would be each other's only neighbours.
    classifiers = Classifiers(gold, weak, np.unique(unlabelled, axis=0), classes, names)
    fits = classifiers.fit(np.ones(len(gold.ids), bool))
    trust, trial = np.ones(1), None
    if len(fits) > 1:
        trust, trial = _weigh(classifiers, fits, dev, seed)
    layers = [fit.times(share) for fit, share in zip(fits, trust, strict=True)]
    return Probe(
        weight=np.sum([layer.weight for layer in layers], axis=0),
        bias=np.sum([layer.bias for layer in layers], axis=0),
        uses_unlabelled=bool(len(unlabelled) and len(fits) > 1 and trust[-1]),
        uses_weak=bool(len(weak.ids) and trust[1:].any()),
        trial=trial,
    )


def _weigh(
    classifiers: Classifiers, fits: Sequence[Dense], dev: Labelled, seed: int
) -> tuple[np.ndarray, Trial]:
    """The weight of each fit in the probe. The first fit is the plain one."""
    kappa = classifiers.kappa(fits[-2])
    plain, usual = np.eye(len(fits))[0], np.zeros(len(fits))
    # Self-training can correct weak labels only if gold rows show it their errors.
    is_guided = len(fits) == 2 or len(classifiers.gold.ids)
    usual[-1 if kappa >= _CLUSTERED and is_guided else -2] = _USUAL_TRUST
    usual[0] += 1 - _USUAL_TRUST
    parts = [_judged(fits, dev)]
    for held_out in _folds(classifiers, seed, wanted=_ENOUGH_JUDGES - len(dev.ids)):
        parts.append(_judged(classifiers.fit(~held_out), classifiers.gold.take(held_out)))
    judges = _Judges(
        np.concatenate([part.logits for part in parts], axis=1),
        np.concatenate([part.ids for part in parts]),
    )
    if not len(judges.ids):
        return usual, Trial(0, 0, None, None, kappa)
    trust = _stack(judges, usual)
    without, mixed = judges.accuracy(plain), judges.accuracy(trust)
    trial = Trial(len(dev.ids), len(judges.ids) - len(dev.ids), without, mixed, kappa)
    return (trust if mixed >= without and trust[1:].any() else plain), trial


def _judged(layers: Sequence[Dense], rows: Labelled) -> _Judges:
    return _Judges(np.stack([layer.logits(rows.vectors) for layer in layers]), rows.ids)


def _folds(classifiers: Classifiers, seed: int, *, wanted: int) -> Iterator[np.ndarray]:
    """Masks of gold rows to hold out, each class spread evenly, until `wanted` rows are."""
    ids = classifiers.gold.ids
    order = np.lexsort([np.random.default_rng(seed).random(len(ids)), ids])
    order = order[classifiers.can_spare()[order]]
    for fold in range(min(_FOLDS, len(order))):
        if wanted > 0:
            held_out = np.isin(np.arange(len(ids)), order[fold::_FOLDS])
            wanted -= held_out.sum()
            yield held_out


def _stack(judges: _Judges, usual: np.ndarray) -> np.ndarray:
    """The likeliest weights, under a normal prior around the `usual` ones."""
    wanted = judges.ids[:, None] == np.arange(judges.logits.shape[-1])

    def cost(trust: np.ndarray) -> tuple[float, np.ndarray]:
        loss, slope = cross_entropy(np.tensordot(trust, judges.logits, 1), wanted)
        pull = (trust - usual) / _TRUST_VARIANCE
        return loss + pull @ (trust - usual) / 2, np.tensordot(judges.logits, slope, 2) + pull

    trust = minimize(cost, usual, jac=True, bounds=[(0, None)] * len(usual)).x
    return np.where(trust > _LEAST_TRUST * trust.sum(), trust, 0)

"""The linear classifiers of a probe: on gold rows, with weak labels, and self-trained."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import softmax

from palm.supervision.propagation import Graph, balance, to_shares
from palm.supervision.softmax_regression import Dense, Scaling, cross_entropy, fit_softmax

_NAME_WEIGHT, _NAME_WEIGHT_VARIANCE = 20.0, 100.0
"""The logit for a cosine of 1 with a name, before gold rows say more; and how unsure that is."""
_TRUST_IN_NAMES = 0.75
_USEFUL_NAME_WEIGHT = 5.0
_ROWS_AT_ORIGIN = 20
"""Added to the gold rows for their centre. That of a few would count against their classes."""
_GOLD_VARIANCE, _GOLD_STEPS = 6.0, 20
_WEAK_STEPS = 12
_VARIANCE, _STEPS = 2.0, 6
_GOLD_WEIGHT = 3.0
_GOLD_PULL = 5.0
"""How much more a gold row sways its neighbours than a predicted one."""
_KEPT_PRIOR = 0.3
"""A fit to more rows is drawn towards this multiple of the plain one."""
_ROUNDS = 3


class Labelled(NamedTuple):
    """`vectors` [N, H] and the `ids` [N] of their classes."""

    vectors: np.ndarray
    ids: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Labelled":
        return Labelled(self.vectors[rows], self.ids[rows])


class Classifiers:
    """Fits them to some of the gold rows, so that the others can judge them."""

    def __init__(
        self,
        gold: Labelled,
        weak: Labelled,
        unlabelled: np.ndarray,
        classes: int,
        names: np.ndarray | None,
    ) -> None:
        self.gold, self._weak, self._names = gold, weak, names
        self._one_hot = np.eye(classes, dtype=np.float32)
        self._vectors = np.concatenate([gold.vectors, weak.vectors, unlabelled], dtype=np.float32)
        self._weak_rows = slice(len(gold.ids), len(gold.ids) + len(weak.ids))

    @cached_property
    def _graph(self) -> Graph:
        return Graph(self._vectors)

    @cached_property
    def _scaling(self) -> Scaling:
        return Scaling.of(self._vectors)

    def fit(self, seen: np.ndarray) -> list[Dense]:
        """From the gold rows of a mask: the plain fit, any with weak rows, and any self-trained."""
        plain = self._plain(self.gold.take(seen))
        fits = [plain]
        if len(self._vectors) <= max(len(self.gold.ids), 1):
            return fits
        if len(self._weak.ids):
            fits.append(self._with_weak(seen, plain))
        # A start that has learned the weak labels' systematic errors could not find them.
        start = plain if len(self.gold.ids) >= len(self._one_hot) else fits[-1]
        return [*fits, self._self_trained(seen, plain, start)]

    def kappa(self, layer: Dense) -> float:
        """How far the classes that a layer gives are clusters of the texts."""
        return self._graph.kappa(layer.logits(self._vectors).argmax(axis=1))

    def can_spare(self) -> np.ndarray:
        """The gold rows whose class is still known without them: by other rows, or by its name."""
        ids = np.concatenate([self.gold.ids, self._weak.ids])
        named = self._from_names(self.gold)[2] >= _USEFUL_NAME_WEIGHT
        return named | (np.bincount(ids)[self.gold.ids] > 1)

    def _plain(self, gold: Labelled) -> Dense:
        prior, scaling, _ = self._from_names(gold)
        if not len(gold.ids):
            return prior
        return fit_softmax(
            gold.vectors,
            self._one_hot[gold.ids],
            scaling,
            prior=prior.times(_TRUST_IN_NAMES),
            variance=_GOLD_VARIANCE,
            steps=_GOLD_STEPS,
        )

    def _from_names(self, gold: Labelled) -> tuple[Dense, Scaling, float]:
        """The cosine with each name, times the weight that best predicts the gold rows."""
        width, classes = self._vectors.shape[1], len(self._one_hot)
        if self._names is None:
            rows = gold.vectors if len(gold.ids) else self._vectors
            nothing = Dense(np.zeros((width, classes), np.float32), np.zeros(classes, np.float32))
            return nothing, Scaling.of(rows), 0.0
        centre = gold.vectors.sum(axis=0) / (len(gold.ids) + _ROWS_AT_ORIGIN)
        rows = gold.vectors if len(gold.ids) > 2 else np.concatenate([gold.vectors, self._names])
        scaling = Scaling.of(rows)._replace(centre=centre)
        directions = _unit(_unit(self._names) - _unit(self._names).mean(axis=0))
        cosines = scaling.on_raw(Dense(directions.T, np.zeros(classes, np.float32)))
        logits, wanted = cosines.logits(gold.vectors), self._one_hot[gold.ids]

        def cost(weight: float) -> float:
            penalty = (weight - _NAME_WEIGHT) ** 2 / (2 * _NAME_WEIGHT_VARIANCE)
            return cross_entropy(weight * logits, wanted)[0] + penalty

        weight = float(minimize_scalar(cost, bounds=(0, 2 * _NAME_WEIGHT)).x)
        return cosines.times(weight), scaling, weight

    def _with_weak(self, seen: np.ndarray, plain: Dense) -> Dense:
        wanted = np.concatenate([self._gold_labels(seen), self._one_hot[self._weak.ids]])
        return fit_softmax(
            self._vectors[: len(wanted)],
            wanted,
            self._scaling,
            prior=plain.times(_KEPT_PRIOR),
            variance=_VARIANCE,
            steps=_WEAK_STEPS,
        )

    def _self_trained(self, seen: np.ndarray, plain: Dense, layer: Dense) -> Dense:
        """Rounds of predicting, averaging over neighbours, balancing and fitting again."""
        shares, gold_rows = None, np.flatnonzero(seen)
        for _ in range(_ROUNDS):
            predicted = softmax(layer.logits(self._vectors), axis=1)
            predicted[self._weak_rows] = self._given_weak_labels(predicted[self._weak_rows])
            predicted[gold_rows] = _GOLD_PULL * self._one_hot[self.gold.ids[seen]]
            shares = self._graph.likely_shares(predicted) if shares is None else shares
            wanted = balance(self._graph.smooth(predicted), shares)
            # Neighbours must not drown a weak label where classes are no clusters.
            wanted[self._weak_rows] = (wanted[self._weak_rows] + predicted[self._weak_rows]) / 2
            wanted[: len(seen)] = self._gold_labels(seen)
            layer = fit_softmax(
                self._vectors,
                wanted,
                self._scaling,
                prior=plain.times(_KEPT_PRIOR),
                variance=_VARIANCE,
                steps=_STEPS,
                start=layer,
            )
        return layer

    def _given_weak_labels(self, predicted: np.ndarray) -> np.ndarray:
        """The weak rows' probabilities given their labels, by Dawid and Skene's model of errors.

        The confusion matrix counts each label once against the prediction and once as right.
        """
        given = self._one_hot[self._weak.ids]
        counts = predicted.T @ given
        confusion = to_shares(counts + np.diag(given.sum(axis=0)) + 1 / len(counts))
        return to_shares(predicted * confusion.T[self._weak.ids])

    def _gold_labels(self, seen: np.ndarray) -> np.ndarray:
        return _GOLD_WEIGHT * self._one_hot[self.gold.ids] * seen[:, None]


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-6)

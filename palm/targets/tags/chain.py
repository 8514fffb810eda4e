"""How probable an entity is, over all the sequences of tags that a scheme allows."""

from collections.abc import Sequence

import numpy as np

from palm.targets.schemes import Entity, Grammar

_FLOOR = -150.0
"""The least logarithm of an allowed weight, so that no product of a few becomes 0."""


def entity_scores(
    entities: Sequence[Entity],
    scores: np.ndarray,
    transitions: np.ndarray | None,
    grammar: Grammar,
    temperature: float,
) -> list[float]:
    """The probability that the tags spell each entity, with just its type and edges.

    Args:
        entities: By word.
        scores: [words, tags], with the grammar's costs at the row's two ends.
        transitions: A CRF's, [from, to].
    """
    if not entities:
        return []
    words, step = _weights(scores, temperature, axis=1), grammar.allowed
    if transitions is not None:
        step = step * _weights(transitions, temperature, axis=None)
    forward, totals = _sweep(words[: entities[-1][2]], step)
    backward = _sweep(words[entities[0][2] :][::-1], step.T)[0]
    inside = step * grammar.continues
    across = step - inside
    found = []
    for kind, start, end in entities:
        # The part of the forward weights whose paths have spelled the entity so far.
        part = forward[start - 1] @ across if start else 1.0
        part = part * grammar.of_kind[kind] * words[start] / totals[start]
        for word in range(start + 1, end):
            part = part @ inside * words[word] / totals[word]
        if end == len(words):
            found.append(part.sum())
        else:
            rest = backward[len(words) - 1 - end]
            found.append(part @ across @ rest / (forward[end - 1] @ step @ rest))
    return [min(float(score), 1.0) for score in found]


def _weights(scores: np.ndarray, temperature: float, axis: int | None) -> np.ndarray:
    powers = (scores.astype(np.float64) - scores.max(axis=axis, keepdims=True)) / temperature
    return np.exp(np.maximum(powers, _FLOOR)) * (powers > -np.inf)


def _sweep(words: np.ndarray, step: np.ndarray) -> tuple[list[np.ndarray], list[float]]:
    """For each word, the weights of the paths that end in each tag, scaled by their total."""
    shares: list[np.ndarray] = []
    totals = []
    for word in words:
        reached = shares[-1] @ step * word if shares else word
        totals.append(reached.sum())
        shares.append(reached / totals[-1])
    return shares, totals

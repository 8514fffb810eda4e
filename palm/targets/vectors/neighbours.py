"""Searching among unit vectors for the ones that belong to each query."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

_MOST_SIMILARITIES = 1 << 22
"""Held at once, so that memory grows only as the rows do."""


class Query(NamedTuple):
    vector: np.ndarray
    wanted: np.ndarray
    """The places of the candidates that belong to it."""
    itself: int
    """The place of its own text, which is no rival; -1 if it is no candidate."""


class Found(NamedTuple):
    rank: int
    """Of the nearest wanted candidate, from 1."""
    nearest: int
    """The place of the candidate that comes first."""
    margin: float
    """How much nearer that is than the nearest wanted one."""


def search(queries: Iterable[Query], candidates: np.ndarray) -> Iterator[Found | None]:
    """None for a query that wants nothing. A tie is lost, or equal vectors would score best."""
    remaining, size = iter(queries), max(_MOST_SIMILARITIES // len(candidates), 1)
    while block := list(islice(remaining, size)):
        similarities = np.stack([query.vector for query in block]) @ candidates.T
        for query, row in zip(block, similarities, strict=True):
            yield _rank(query, row) if len(query.wanted) else None


def _rank(query: Query, similarities: np.ndarray) -> Found:
    partner = int(query.wanted[similarities[query.wanted].argmax()])
    best = float(similarities[partner])
    similarities[query.wanted] = -np.inf
    if query.itself >= 0:
        similarities[query.itself] = -np.inf
    if ahead := int(np.count_nonzero(similarities >= best)):
        rival = int(similarities.argmax())
        return Found(1 + ahead, rival, float(similarities[rival]) - best)
    return Found(1, partner, 0.0)

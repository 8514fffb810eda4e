"""Label propagation: the probabilities of texts are averaged over their nearest neighbours."""

import numpy as np
from scipy import sparse

_NEIGHBOURS = 7
_HOPS = 3
_FROM_NEIGHBOURS = 0.7
_SHARPNESS = 3
_SINKHORN_STEPS = 10
_SKEW_BY_ERROR = 0.4
"""The skew of the predicted classes, in nats, that a share of wrong predictions explains."""
_TINY = 1e-12


class Graph:
    """Each of two or more vectors, joined with those that are nearest to it by cosine."""

    def __init__(self, vectors: np.ndarray) -> None:
        from sklearn.neighbors import kneighbors_graph
        from sklearn.preprocessing import normalize

        directions = normalize(vectors - vectors.mean(axis=0))
        nearest = kneighbors_graph(directions, min(_NEIGHBOURS, len(vectors) - 1))
        self._edges = sparse.csr_array(normalize(nearest + nearest.T, "l1"), dtype=np.float32)

    def smooth(self, probabilities: np.ndarray) -> np.ndarray:
        """Each row [K] mixed with its neighbours', and then sharpened."""
        mixed = probabilities
        for _ in range(_HOPS):
            mixed = (
                _FROM_NEIGHBOURS * (self._edges @ mixed) + (1 - _FROM_NEIGHBOURS) * probabilities
            )
        return to_shares(mixed**_SHARPNESS)

    def kappa(self, ids: np.ndarray) -> float:
        """How far neighbours share a class beyond chance: 1 for clusters, 0 if they are unrelated.

        It is the mean over the classes, so that a large one cannot hide that the rest are mixed.
        """
        _, ids, counts = np.unique(ids, return_inverse=True, return_counts=True)
        if len(counts) == 1:
            return 0.0
        agreement, chance = np.bincount(ids, self._agreement(ids)) / counts, counts / len(ids)
        return float(np.mean((agreement - chance) / (1 - chance)))

    def likely_shares(self, probabilities: np.ndarray) -> np.ndarray:
        """The classes' shares of the rows, evened out as far as errors explain their skew.

        Neighbours that disagree stand for the errors. So classes of about one size are balanced
        fully, and classes that are skewed far more than errors could make them are left so.
        """
        shares = self.smooth(probabilities).mean(axis=0)
        skew = float((shares * np.log(shares * len(shares))).sum())
        explained = _SKEW_BY_ERROR * (
            1 - float(self._agreement(probabilities.argmax(axis=1)).mean())
        )
        return to_shares(shares ** max(0, 1 - explained / max(skew, _TINY)))

    def _agreement(self, ids: np.ndarray) -> np.ndarray:
        """For each row, the share of its neighbours that have its class."""
        edges = self._edges.tocoo()
        return np.bincount(edges.row, edges.data * (ids[edges.row] == ids[edges.col]))


def balance(probabilities: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The probabilities [N, K] with each class scaled towards its share, by Sinkhorn's method."""
    factors = np.ones_like(shares)
    for _ in range(_SINKHORN_STEPS):
        factors = shares / (probabilities.T @ (1 / (probabilities @ factors)))
        factors /= factors.max()
    return to_shares(probabilities * (factors / factors.min()))


def to_shares(amounts: np.ndarray) -> np.ndarray:
    """Scaled to a sum of 1 along the last axis, with no share quite 0."""
    amounts = amounts + _TINY
    return amounts / amounts.sum(axis=-1, keepdims=True)

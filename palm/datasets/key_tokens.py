"""Finding, from token counts alone, the window of each long text that gives its label away.

An encoder cannot learn that from a few hundred texts: among so many windows, some wrong one
always fits the label too.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from palm.attrs import IGNORE
from palm.data.example import Example
from palm.targets import Target

_FEWEST_TEXTS = 5
"""With a token, for it to be tested."""
_SHUFFLES = 20
_NEAR = 2
"""So many windows on either side of the best one may hold parts of the same sentence."""
_LEAST_EXPLAINED, _MOST_BY_THE_REST = 0.6, 0.6
"""Of the labels' variance, by the best windows; and as a share of that, by the other windows."""


def label_matrix(target: Target, examples: Sequence[Example]) -> tuple[list[Example], np.ndarray]:
    """The labelled examples and [N, K]: one-hot classes, marks for a label set, or one value."""
    golds = [(one, gold) for one in examples if (gold := target.gold(one)) is not None]
    given = np.array([target.encode(gold, one)[0]["labels"] for one, gold in golds])
    known = np.flatnonzero(given != IGNORE) if given.dtype.kind == "i" else np.arange(len(given))
    if given.dtype.kind == "i":
        given = given[:, None] == np.arange(len(getattr(target, "labels", ())))
    wanted = given[known] if given.ndim == 2 else given[known, None]
    return [golds[at][0] for at in known], wanted.astype(np.float32)


def key_scores(examples: Sequence[Example], wanted: np.ndarray) -> list[np.ndarray]:
    """For each text, [windows, K]: the summed z-scores of the key tokens of each label.

    A token is a key if it goes with a label more closely than any does once labels are shuffled.
    A standardised value counts as two labels: being high, and being low.
    """
    if wanted.min() < 0:
        wanted = np.hstack([wanted, -wanted])
    counts = [len(example.windows) for example in examples]
    in_windows = _presence([window.ids for example in examples for window in example.windows])
    in_texts = _presence([[t for window in one.windows for t in window.ids] for one in examples])
    tested = np.flatnonzero(in_texts.sum(axis=0) >= _FEWEST_TEXTS)
    in_windows, in_texts = in_windows[:, tested], in_texts[:, tested]
    texts = in_texts.sum(axis=0)
    spread = np.sqrt((texts * (1 - texts / len(examples))).clip(min=1))[:, None]
    standard = (wanted - wanted.mean(axis=0)) / wanted.std(axis=0).clip(min=1e-6)

    def z_scores(labels: np.ndarray) -> np.ndarray:
        return np.asarray(in_texts.T @ labels / spread)

    shuffle = np.random.default_rng(0).permutation
    shuffled = (z_scores(shuffle(standard)) for _ in range(_SHUFFLES))
    by_chance = np.max([scores.max(axis=0, initial=0) for scores in shuffled], axis=0)
    scores = z_scores(standard)
    return np.split(in_windows @ (scores * (scores > by_chance)), np.cumsum(counts)[:-1])


def one_window_tells(examples: Sequence[Example], wanted: np.ndarray) -> bool:
    """Whether each text's best window explains most of its labels, and the others little."""
    if len(examples) < 4 * _FEWEST_TEXTS or not wanted.std(axis=0).any():
        return False
    best, rest = [], []
    for scores in key_scores(examples, wanted):
        distances = np.abs(np.arange(len(scores))[:, None] - scores.argmax(axis=0))
        best.append(scores.max(axis=0))
        rest.append((scores * (distances > _NEAR)).max(axis=0))
    by_best, by_rest = (_explained(np.array(scores), wanted) for scores in (best, rest))
    return by_best >= _LEAST_EXPLAINED and by_rest <= _MOST_BY_THE_REST * by_best


def _explained(scores: np.ndarray, wanted: np.ndarray) -> float:
    """The adjusted R² of a linear fit on whether each label has a key, and on its score."""
    inputs = np.hstack([scores, scores > 0, np.ones((len(scores), 1))])
    weights, _, rank, _ = np.linalg.lstsq(inputs, wanted)
    left = np.square(inputs @ weights - wanted).sum() / max(len(wanted) - rank, 1)
    return float(1 - left / wanted.var(axis=0, ddof=1).sum())


def _presence(runs: Sequence[Sequence[int]]) -> csr_array:
    """[runs, token ids], with 1 where a run has the token."""
    distinct = [np.unique(run) for run in runs]
    ends, ids = np.cumsum([0, *map(len, distinct)]), np.concatenate(distinct)
    return csr_array((np.ones(len(ids), np.float32), ids, ends))

"""The scorers against their definitions, written out one candidate at a time."""

import math
from itertools import product

import numpy as np
import pytest

from palm.heads.word_factors import PADDLE
from palm.targets.extractions.overlaps import best_compatible, overlaps_among
from palm.targets.extractions.scorer import (
    NEIGHBOURS,
    SpanScorer,
    candidate_pairs,
    relation_attrs,
    shapes_of,
    span_attrs,
)
from palm.targets.extractions.search import candidate_spans
from palm.targets.trees.scorer import arc_attrs, score_arcs
from palm.targets.words.scoring import NUMPY

WORDS = 12
LIBRARIES = pytest.mark.parametrize("library", [NUMPY, PADDLE], ids=["numpy", "paddle"])


def drawn(attrs, library):
    draw = np.random.default_rng(0)
    shapes = {n: [WORDS, *a.shape[2:]] if "batch" in a.shape else a.shape for n, a in attrs.items()}
    arrays = {name: draw.normal(size=shape).astype("float32") for name, shape in shapes.items()}
    return arrays, {name: library.constant(array) for name, array in arrays.items()}


def penalty(value):
    return (value - np.sqrt(value**2 + 4)) / 2


def size(count):
    return sum(count >= step for step in (1, 2, 3, 4, 5, 7, 10, 15, 23, 35))


def distance(steps):
    return 10 + int(math.copysign(size(abs(steps)), steps))


@LIBRARIES
def test_arcs(library):
    out, given = drawn(arc_attrs(3), library)
    scores = np.array(score_arcs(given, library))
    for word, head in product(range(WORDS), repeat=2):
        between = range(min(word, head) + 1, max(word, head))
        obstacles = [out["obstacles"][word, 0] @ out["obstacles"][t, 1] / 32**0.5 for t in between]
        reach = out["reaches"][:, :, distance(head - word)]
        expected = out["matches"][word, 0] @ out["matches"][head, 1] / 8 + reach[word, 0]
        expected += reach[head, 1] + sum(penalty(one + 2) for one in obstacles)
        assert scores[word, head] == pytest.approx(expected, abs=1e-4)


@LIBRARIES
def test_spans(library):
    out, given = drawn(span_attrs(3), library)
    shapes = np.arange(WORDS) % 6
    firsts, lasts = candidate_spans(np.full(WORDS, WORDS), 9)
    runs = [(first, last) for first in range(WORDS) for last in range(first, first + 9)]
    assert list(zip(firsts, lasts, strict=True)) == [run for run in runs if run[1] < WORDS]
    scores = np.array(SpanScorer(given, library, shapes).spans(firsts, lasts))
    roles = out["roles"] + out["shapes"][shapes]
    for first, last, score in zip(firsts, lasts, scores, strict=True):
        expected = roles[first, 1] + penalty(roles[first : last + 1, 2]).sum(0) + roles[last, 3]
        expected += roles[:first, 0][-1:].sum(0) + roles[last + 1 :, 4][:1].sum(0)
        expected += out["edges"][first, 0] @ out["edges"][last, 1] / 32**0.5
        assert score == pytest.approx(expected + out["widths"][size(last - first)], abs=1e-4)


@LIBRARIES
def test_relations(library):
    out, given = drawn({**span_attrs(2), **relation_attrs(2, 3)}, library)
    spans = np.array([[0, 0, 0], [0, 3, 1], [2, 2, 0], [4, 5, 0], [6, 6, 1], [7, 7, 0], [9, 11, 1]])
    heads, tails = candidate_pairs(spans, np.full(WORDS, WORDS))
    assert len({*zip(heads, tails, strict=True)}) == len(heads) == 7 * 6
    scorer = SpanScorer(given, library, np.zeros(WORDS, np.int64))
    scores = np.array(scorer.relations_of(spans)(heads, tails))
    for head, tail, score in zip(heads, tails, scores, strict=True):
        left, right = sorted((head, tail))
        one, other = (
            out["arguments"][spans[s, :2], at].mean(0) for at, s in enumerate((head, tail))
        )
        cues = np.maximum(out["cues"][spans[left, 1] + 1 : spans[right, 0]], 0).sum(0)
        gap = max(spans[right, 0] - spans[left, 1], 0) * (1 if head < tail else -1)
        rivals = [min(list(spans[left + 1 : right, 2]).count(spans[s, 2]), 2) for s in (head, tail)]
        layout = [distance(gap), 21 + distance(tail - head), 42 + rivals[0], 45 + rivals[1]]
        hidden = one[:96] + other[:96] + (np.sqrt(cues + 1) - 1) @ out["mixer"]
        hidden += out["types"][spans[head, 2], 0] + out["types"][spans[tail, 2], 1]
        hidden += out["layouts"][layout].sum(0)
        expected = np.append(np.maximum(hidden, 0), one[96:] * other[96:]) @ out["verdict"]
        expected += out["signatures"][spans[head, 2], spans[tail, 2]]
        assert score == pytest.approx(expected, abs=2e-3)


def test_pairs_are_neighbours_in_one_window():
    spans = np.array([[word, word, 0] for word in range(100)])
    heads, tails = candidate_pairs(spans, np.where(np.arange(100) < 10, 20, 100))
    assert (tails[heads == 0].max(), tails[heads == 10].max()) == (19, 10 + NEIGHBOURS)


def test_a_capital_says_less_where_a_sentence_opens():
    words = ['"', "The", "Hague", "NATO", "4th", "city", ".", "It", "北"]
    assert shapes_of(words).tolist() == [5, 2, 3, 1, 4, 0, 5, 2, 0]


@pytest.mark.parametrize(
    ("other", "kind"),
    [((2, 5), "same"), ((2, 3), "nested"), ((0, 5), "nested"), ((4, 6), "crossing")],
)
def test_overlaps(other, kind):
    assert overlaps_among([(2, 5), other, (6, 9)]) == {kind}
    spans, scores = np.array([(2, 5), other, (6, 9)]) - [0, 1], np.array([1.0, 2.0, 0.0])
    assert best_compatible(spans, scores, {kind}).tolist() == [0, 1, 2]
    assert best_compatible(spans, scores, {"same", "nested", "crossing"} - {kind}).tolist() == [
        1,
        2,
    ]

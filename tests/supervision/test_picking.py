"""Picking rows by their vectors."""

import numpy as np

from palm.supervision import picking
from palm.supervision.picking import pick_covering, weigh_by_uncertainty

RNG = np.random.default_rng(0)
IDS = RNG.permutation(np.repeat(np.arange(6), [200, 60, 30, 20, 15, 10]))
VECTORS = (4 * np.eye(6, 16)[IDS] + 0.2 * RNG.normal(size=(len(IDS), 16))).astype(np.float32)


def test_each_cluster_gets_a_row_and_the_largest_comes_first():
    picked = IDS[pick_covering(VECTORS, 6)]
    assert picked[0] == 0
    assert sorted(picked) == list(range(6))


def test_the_picks_are_those_of_a_plain_greedy_search():
    weights = RNG.random(len(IDS))
    centred = VECTORS - VECTORS.mean(axis=0)
    directions = centred / np.linalg.norm(centred, axis=1, keepdims=True)
    cosines, covered, wanted = directions @ directions.T, np.zeros(len(IDS)), []
    for _ in range(10):
        wanted.append(int((np.maximum(cosines, covered) @ weights).argmax()))
        covered = np.maximum(covered, cosines[wanted[-1]])
    assert pick_covering(VECTORS, 10, weights=weights) == wanted


def test_clusters_with_labelled_rows_come_last():
    picked = pick_covering(VECTORS, 3, labelled=VECTORS[IDS < 3])
    assert sorted(IDS[picked]) == [3, 4, 5]


def test_no_row_repeats_another_however_many_are_asked_for():
    picked = pick_covering(VECTORS, 1000, repeats=lambda one, other: IDS[one] == IDS[other])
    assert sorted(IDS[picked]) == list(range(6))


def test_every_row_is_reached_over_several_rounds(monkeypatch):
    monkeypatch.setattr(picking, "_CANDIDATES", 30)
    monkeypatch.setattr(picking, "_PICKS_A_ROUND", 10)
    assert sorted(pick_covering(VECTORS, 1000)) == list(range(len(IDS)))


def test_heads_weigh_alike_whatever_their_scales():
    first, second = RNG.random((2, 90))
    weights = weigh_by_uncertainty([first, 1000 * second], 5)
    assert (weights == weigh_by_uncertainty([first, second], 5)).all()
    assert np.count_nonzero(weights) == 30
    assert weigh_by_uncertainty([first], 5).argmax() == first.argmax()

"""The probe, on Gaussian clusters whose classes are known."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from palm.supervision.probe import Labelled, fit_probe, says_nothing
from palm.supervision.propagation import balance
from palm.supervision.softmax_regression import Dense, Scaling, fit_softmax

CLASSES, WIDTH = 8, 24
CENTRES = np.random.default_rng(0).normal(size=(CLASSES, WIDTH)).astype(np.float32)
NAMES = CENTRES + 1.3 * np.random.default_rng(1).normal(size=CENTRES.shape).astype(np.float32)


def draw(count, seed, shares=None):
    rng = np.random.default_rng(seed)
    ids = rng.choice(CLASSES, count, p=shares)
    return Labelled(CENTRES[ids] + 0.8 * rng.normal(size=(count, WIDTH)).astype(np.float32), ids)


def accuracy(probe, rows):
    return ((rows.vectors @ probe.weight + probe.bias).argmax(axis=1) == rows.ids).mean()


def fit(gold, **given):
    return fit_probe(gold, **{"classes": CLASSES, **given})


NONE, POOL, TEST = draw(0, 0), draw(600, 1), draw(1000, 2)


def test_the_regression_is_scikit_learns_on_scaled_vectors():
    rows = draw(200, 3)
    scaling = Scaling.of(rows.vectors)
    zero = Dense(np.zeros((WIDTH, CLASSES)), np.zeros(CLASSES))
    wanted = np.eye(CLASSES)[rows.ids]
    layer = fit_softmax(rows.vectors, wanted, scaling, prior=zero, variance=2, steps=50)

    def inputs(vectors):
        return np.pad(scaling(vectors), [(0, 0), (0, 1)], constant_values=0.3)

    peer = LogisticRegression(C=2, fit_intercept=False, tol=1e-6)
    expected = peer.fit(inputs(rows.vectors), rows.ids).predict_proba(inputs(TEST.vectors))
    np.testing.assert_allclose(softmax(layer.logits(TEST.vectors), axis=1), expected, atol=2e-3)


def test_balancing_reaches_the_shares():
    probabilities = softmax(np.random.default_rng(0).normal(size=(50, 3)), axis=1)
    shares = np.array([0.7, 0.2, 0.1])
    np.testing.assert_allclose(balance(probabilities, shares).mean(axis=0), shares, atol=1e-3)


@pytest.mark.parametrize("gold", [NONE, draw(6, 4)], ids=["zero-shot", "some classes have no row"])
def test_unlabelled_text_improves_on_names(gold):
    plain, probe = fit(gold, names=NAMES), fit(gold, names=NAMES, unlabelled=POOL.vectors)
    assert plain.trial is None
    assert not plain.uses_unlabelled
    assert probe.uses_unlabelled
    assert accuracy(probe, TEST) > max(0.97, accuracy(plain, TEST) + 0.04)


def test_skewed_classes_are_not_evened_out():
    shares = np.array([0.65, 0.14, 0.06, 0.03, 0.03, 0.03, 0.03, 0.03])
    probe = fit(NONE, names=NAMES, unlabelled=draw(600, 5, shares).vectors)
    test = draw(1000, 6, shares)
    assert accuracy(probe, test) >= accuracy(fit(NONE, names=NAMES), test)


def test_classes_that_cut_through_clusters_lose_nothing():
    def by_side(rows):
        return Labelled(rows.vectors, (rows.vectors[:, 0] > CENTRES[rows.ids, 0]).astype(int))

    gold, test = by_side(draw(150, 7)), by_side(TEST)
    probe = fit(gold, classes=2, unlabelled=POOL.vectors)
    assert accuracy(probe, test) >= accuracy(fit(gold, classes=2), test) - 0.01


def test_text_of_another_domain_loses_nothing():
    gold, other = draw(40, 8), np.random.default_rng(9).normal(2, 1, (600, WIDTH))
    probe = fit(gold, names=NAMES, unlabelled=other)
    assert accuracy(probe, TEST) >= accuracy(fit(gold, names=NAMES), TEST) - 0.01


def test_gold_rows_correct_a_systematic_error_of_weak_labels():
    gold = draw(24, 10)
    weak = Labelled(POOL.vectors, np.where(POOL.ids < 2, POOL.ids + 2, POOL.ids))
    pooled = Labelled(*map(np.concatenate, zip(gold, weak, strict=True)))
    probe = fit(gold, names=NAMES, weak=weak)
    assert probe.uses_weak
    assert not probe.uses_unlabelled
    assert accuracy(probe, TEST) > max(accuracy(fit(one), TEST) for one in (gold, weak, pooled))
    assert accuracy(probe, POOL) > 0.95


def test_weak_labels_alone_are_learned():
    assert accuracy(fit(NONE, weak=POOL), TEST) > 0.97


def test_the_trial_gives_the_accuracies_on_dev():
    gold = draw(6, 4)
    probe = fit(gold, names=NAMES, unlabelled=POOL.vectors, dev=TEST)
    assert (probe.trial.dev_rows, probe.trial.cross_validated_rows) == (1000, 0)
    assert probe.trial.accuracy_without == pytest.approx(accuracy(fit(gold, names=NAMES), TEST))
    assert probe.trial.accuracy_with == pytest.approx(accuracy(probe, TEST))


def test_the_only_row_of_a_nameless_class_is_not_held_out():
    gold = Labelled(CENTRES, np.arange(CLASSES))
    assert fit(gold, unlabelled=POOL.vectors).trial.accuracy_with is None


@pytest.mark.parametrize("gold", [NONE, draw(1, 0), draw(30, 0)], ids=["none", "one", "some"])
@pytest.mark.parametrize("places", [[], [0], [0, 0, 0], [0, 1, 0]], ids=str)
def test_few_and_repeated_texts_lose_nothing(gold, places):
    probe, again = (fit(gold, names=NAMES, unlabelled=POOL.vectors[places]) for _ in range(2))
    assert (probe.weight == again.weight).all()
    assert accuracy(probe, TEST) >= accuracy(fit(gold, names=NAMES), TEST) - 0.01


def test_codes_say_nothing_and_words_do():
    codes = ["3", "-1", "2.5", "LABEL_3", "label-b", "Class 2", "c12", "B", "topic07", "", "??"]
    words = ["card_arrival", "no", "ok", "体育", "好", "5 stars", "PlayMusic", "cats", "cat", "C++"]
    assert [name for name in codes + words if says_nothing(name)] == codes

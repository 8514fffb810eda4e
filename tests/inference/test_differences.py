import math

import numpy as np
import pytest
from scipy import stats

import palm
from palm.datasets.scoring import Scored
from palm.inference.differences import Difference, Reference, difference, jackknife


def accuracies(right):
    """What `jackknife` gives for each seed's right answers, where the groups are of equal size."""
    seeds, rows = right.shape
    groups, total = right.reshape(seeds, -1, min(rows, 100)).sum(axis=1), right.sum(axis=1)[:, None]
    return np.hstack([total / rows, (total - groups) / (rows - rows // groups.shape[1])])


def verdicts(count, *, seeds, rows, of_seed, of_row, of_answer, gain=0.0):
    """Two models whose answers err by a row's difficulty, and by three effects of their own."""
    draw, found = np.random.default_rng(0), []
    for _ in range(count):
        ease = draw.normal(1, 1, rows)
        first, second = (
            accuracies(
                ease
                + draw.normal(shift, of_seed, (seeds, 1))
                + draw.normal(0, of_row, rows)
                + draw.normal(0, of_answer, (seeds, rows))
                > 0
            )
            for shift in (gain, 0)
        )
        found.append(difference(first, second).verdict())
    return found


@pytest.mark.parametrize(
    ("of_seed", "of_row", "of_answer", "least"),
    [
        (0.3, 0.5, 1, 0.03),
        (1, 0.5, 1, 0.03),
        (0.1, 0.5, 0.5, 0.02),
        (0, 1, 0.3, 0.02),
        (0, 0, 1, 0.005),
    ],
)
def test_with_no_true_difference_at_most_about_one_verdict_in_twenty_is_wrong(
    of_seed, of_row, of_answer, least
):
    found = verdicts(2000, seeds=3, rows=300, of_seed=of_seed, of_row=of_row, of_answer=of_answer)
    assert least < 1 - found.count("no clear difference") / len(found) < 0.065


@pytest.mark.parametrize(("gain", "verdict"), [(1, "helped"), (-1, "hurt")])
def test_a_true_difference_is_found(gain, verdict):
    found = verdicts(100, seeds=3, rows=500, of_seed=0.1, of_row=0.5, of_answer=0.5, gain=gain)
    assert found.count(verdict) > 90


def test_one_seed_gives_the_paired_t_interval_over_rows():
    first, second = np.random.default_rng(0).random((2, 1, 40)) > 0.3
    expected = stats.ttest_rel(first[0] * 1.0, second[0] * 1.0).confidence_interval()
    assert difference(accuracies(first), accuracies(second))[1:] == pytest.approx(
        expected, abs=1e-4
    )


def test_rows_that_all_agree_give_the_paired_t_interval_over_seeds():
    first, second = [0.8, 0.85, 0.9], [0.7, 0.8, 0.71]
    found = difference(*([[score] * 11 for score in side] for side in (first, second)))
    assert found[1:] == pytest.approx(
        stats.ttest_rel(first, second).confidence_interval(), abs=1e-4
    )


def test_the_jackknife_leaves_out_each_row_once():
    golds, guesses = list("aabb"), [{"label": label} for label in "abbb"]
    whole, *left_out = jackknife(Scored(palm.Classes(), [], golds, guesses))["accuracy"]
    assert whole == 0.75
    assert sorted(left_out) == pytest.approx([2 / 3, 2 / 3, 2 / 3, 1])


def test_a_lower_error_is_a_help_and_equal_models_do_not_differ():
    assert Difference(-0.2, -0.3, -0.1).verdict(lower_is_better=True) == "helped"
    assert difference([[1.0] * 5] * 3, [[1.0] * 5] * 3).verdict() == "no clear difference"


def classified(right):
    answers = [{"label": "a" if one else "b", "score": 1.0} for one in right]
    target = palm.Classes("y", labels=["a", "b"])
    return Scored(target, golds=["a"] * len(answers), predictions=answers)


def test_one_row_in_a_hundred_is_one_point():
    reference = Reference(classified([True] * 83 + [False] * 17), "accuracy")
    assert [reference.drop(score) for score in (0.82, 0.85, math.nan)] == [1, -2, math.inf]


def test_a_point_of_an_error_is_a_hundredth_of_it():
    scored = Scored(palm.Values("y"), golds=[0.0, 8.0], predictions=[{"value": 4.0}] * 2)
    assert Reference(scored, "rmse").drop(4.2) == pytest.approx(5)


def test_the_margin_is_that_of_a_paired_difference():
    before, after = np.random.default_rng(0).random((2, 2000)) < 0.9
    usual = 1.96 * (before.astype(float) - after).std() / math.sqrt(2000)
    reference = Reference(classified(before), "accuracy")
    assert reference.margin(classified(after)) == pytest.approx(usual, rel=0.25)


def test_a_few_rows_that_all_agree_still_leave_a_margin():
    perfect = classified([True] * 40)
    # The share of errors at which 40 rows would show none only once in twenty times.
    exact = 1 - 0.05 ** (1 / 40)
    assert Reference(perfect, "accuracy").margin(perfect) == pytest.approx(exact, rel=0.05)


def test_a_model_that_loses_a_point_is_seldom_shown_to_lose_less():
    """It spoils 2.5% of the answers and mends 1.5%. The drop alone would pass half of the draws."""
    draw, target = np.random.default_rng(0), palm.Classes(labels=["a", "b"])

    def scored(right):
        answers = [{"label": "a" if one else "b", "score": 1.0} for one in right]
        return Scored(target, golds=["a"] * len(right), predictions=answers)

    bounds = []
    for _ in range(60):
        fate = draw.random(300)
        reference = Reference(scored((fate < 0.025) | (fate > 0.1)), "accuracy")
        bounds.append(reference.most_drop(scored(fate > 0.085)))
    assert np.mean(np.array(bounds) < 1) <= 0.2
    assert np.median(bounds) == pytest.approx(1 + 1.282 * 100 * math.sqrt(0.04 / 300), abs=0.5)

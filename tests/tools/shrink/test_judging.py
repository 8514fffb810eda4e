import math

import numpy as np
import pytest

import palm
from palm.datasets.scoring import Scored
from palm.tools.shrink.judging import Yardstick


def classified(right):
    answers = [{"label": "a" if one else "b", "score": 1.0} for one in right]
    target = palm.Classes("y", labels=["a", "b"])
    return Scored(target, golds=["a"] * len(answers), predictions=answers)


def test_one_row_in_a_hundred_is_one_point():
    yardstick = Yardstick(classified([True] * 83 + [False] * 17), "accuracy")
    assert [yardstick.drop(score) for score in (0.82, 0.85, math.nan)] == [1, -2, math.inf]


def test_a_point_of_an_error_is_a_hundredth_of_it():
    scored = Scored(palm.Values("y"), golds=[0.0, 8.0], predictions=[{"value": 4.0}] * 2)
    assert Yardstick(scored, "rmse").drop(4.2) == pytest.approx(5)


def test_the_margin_is_that_of_a_paired_difference():
    before, after = np.random.default_rng(0).random((2, 2000)) < 0.9
    usual = 196 * (before.astype(float) - after).std() / math.sqrt(2000)
    yardstick = Yardstick(classified(before), "accuracy")
    assert yardstick.margin(classified(after)) == pytest.approx(usual, rel=0.25)


def test_a_few_rows_that_all_agree_still_leave_a_margin():
    perfect = classified([True] * 40)
    # The share of errors at which 40 rows would show none only once in twenty times.
    exact = 100 * (1 - 0.05 ** (1 / 40))
    assert Yardstick(perfect, "accuracy").margin(perfect) == pytest.approx(exact, rel=0.05)

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from palm.config.schema import TaskOptions
from palm.config.settings import Settings
from palm.datasets.mixing import Plan


def plan(rows, options=None, **settings):
    tasks = {name: TaskOptions(**(options or {}).get(name, {})) for name in rows}
    return Plan(rows, tasks, Settings(**{"batch_size": 10, **settings}))


def order(made):
    return [made.task_at(step) for step in range(made.steps)]


@pytest.mark.parametrize(
    ("options", "settings", "quotas"),
    [
        ({}, {"epochs": 2}, [20, 80]),
        ({}, {"steps": 7}, [1, 6]),
        ({}, {"epochs": 3, "temperature": 2}, [50, 100]),
        ({}, {"epochs": 1, "accumulate": 4}, [3, 10]),
        ({"b": {"batch_size": 100}}, {"epochs": 1}, [10, 4]),
        ({"b": {"mix_ratio": 0.29}}, {"epochs": 10}, [100, 29]),
        ({"b": {"mix_ratio": 0.5}}, {"steps": 30}, [20, 10]),
        ({"a": {"auxiliary": True, "mix_ratio": 0.25}}, {"epochs": 2}, [20, 80]),
    ],
)
def test_each_task_gets_exactly_its_quota(options, settings, quotas):
    made = plan({"a": 95, "b": 400}, options, **settings)
    assert Counter(order(made)) == dict(zip("ab", quotas, strict=True)) == made.quotas


@given(st.lists(st.integers(1, 70), min_size=1, max_size=4), st.integers(1, 3), st.integers(1, 20))
def test_each_epoch_sees_every_row_once(sizes, epochs, batch_size):
    rows = {f"task {index}": size for index, size in enumerate(sizes)}
    made = plan(rows, epochs=epochs, batch_size=batch_size)
    ends = sorted(made.round_ends)
    assert len(ends) == epochs
    for start, end in zip([0, *ends], ends, strict=False):
        seen = {task: [] for task in rows}
        for step in range(start, end):
            task = made.task_at(step)
            seen[task] += made.rows_at(task, made.updates_until(step)[task])[0].tolist()
        assert {t: sorted(r) for t, r in seen.items()} == {
            t: list(range(n)) for t, n in rows.items()
        }


def test_the_order_follows_the_seed_and_changes_by_epoch():
    rows = {"a": 200, "b": 200}
    assert order(plan(rows)) == order(plan(rows)) != order(plan(rows, seed=1))
    assert not np.array_equal(plan(rows).rows_at("a", 0)[0], plan(rows).rows_at("a", 20)[0])


def test_a_task_left_with_no_updates_is_reported():
    assert "'a' gets no updates" in plan({"a": 1, "b": 900}, steps=3).warnings()[0]

"""A collection halts the server, so there must be few."""

import gc
from types import SimpleNamespace

import pytest

from palm.inference.predictor import Predictor
from palm.serving import reloading as module
from palm.serving.reloading import Sweeper


@pytest.fixture
def collections_in(monkeypatch):
    """When a sweeper collects, as so many seconds pass by a clock of the test's own."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(module, "time", clock)

    def collections_in(sweeper, seconds):
        moments = []
        with monkeypatch.context() as patch:
            patch.setattr(gc, "collect", lambda: moments.append(clock.now))
            for _ in range(4 * seconds):
                clock.now += 0.25
                sweeper.sweep_if_due()
        return moments

    return collections_in


def test_a_server_that_keeps_its_model_never_collects(collections_in):
    assert collections_in(Sweeper(), 100) == []


def test_a_predictor_that_goes_at_once_costs_one_collection(collections_in):
    sweeper = Sweeper()
    sweeper.expect(Predictor({}, None))
    assert collections_in(sweeper, 100) == [0.25]


def test_collections_grow_rare_while_a_predictor_is_held_and_end_after_it(collections_in):
    sweeper, held = Sweeper(), Predictor({}, None)
    sweeper.expect(held)
    assert collections_in(sweeper, 20) == [0.25, 0.75, 1.75, 3.75, 7.75, 15.75]
    del held
    assert collections_in(sweeper, 100) == [31.75]

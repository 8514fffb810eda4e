"""Workers on builds of Paddle that are only imitated here."""

import os
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from palm.cli import launch
from palm.errors import PalmError
from palm.runtime import devices, paddle
from palm.training.parallel import joining


@pytest.fixture
def second_worker(monkeypatch):
    """Has the launcher's environment, and meets nobody."""
    monkeypatch.setenv("FLAGS_selected_gpus", "0")
    monkeypatch.setattr(joining, "_join", lambda *_: None)
    with patch.dict(os.environ, launch._environment(1, 2, 0), clear=True):
        yield


def with_cards(monkeypatch, kind, count):
    monkeypatch.setattr(devices, "accelerators", lambda: {kind: count})
    monkeypatch.setattr(devices, "set_device", lambda name: name)


@pytest.mark.parametrize("platform", ["darwin", "win32"])
def test_the_launcher_needs_linux(monkeypatch, platform):
    monkeypatch.setattr(launch, "sys", SimpleNamespace(platform=platform))
    with pytest.raises(PalmError, match="needs Linux: .* no gloo"):
        launch.run_workers(2, ["--version"])


def test_a_worker_needs_gloo(second_worker, monkeypatch):
    monkeypatch.delattr(paddle.base.core, "ProcessGroupGloo")
    with pytest.raises(PalmError, match="need gloo"):
        joining.join_workers("cpu")


def test_a_surplus_worker_selects_no_card(second_worker, monkeypatch):
    with_cards(monkeypatch, "gpu", 1)
    joining.join_workers("cpu")
    with pytest.raises(PalmError, match="Each worker needs a card"):
        joining.join_workers("auto")
    with pytest.raises(PalmError, match="all workers on one card"):
        joining.join_workers("gpu:0")
    assert "FLAGS_selected_gpus" not in os.environ


@pytest.mark.parametrize(("kind", "backend"), [("gpu", "nccl"), ("xpu", "bkcl"), ("npu", "xccl")])
def test_a_worker_takes_the_card_of_its_rank(second_worker, monkeypatch, kind, backend):
    with_cards(monkeypatch, kind, 2)
    joining.join_workers("auto")
    assert os.environ[f"FLAGS_selected_{kind}s"] == "1"
    monkeypatch.setattr(paddle, "get_device", lambda: f"{kind}:1")
    assert devices.collective_backend() == backend

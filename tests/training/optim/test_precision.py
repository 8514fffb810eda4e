from contextlib import contextmanager

import pytest

from palm.runtime import paddle
from palm.training.optim import precision
from tests import tiny
from tests.training.rig import PLAIN_SGD, assert_close, record


def test_a_cpu_says_that_it_stays_in_float32(tmp_path, caplog):
    assert record(tiny.task(tmp_path), precision="bf16", device="cpu").updates
    assert "bf16 has no effect on a CPU" in caplog.text


@pytest.fixture
def casts(monkeypatch):
    """Takes the GPU's path on this CPU, and lists the casts that were asked for."""
    asked = []

    @contextmanager
    def auto_cast(**options):
        asked.append(options["dtype"])
        yield

    monkeypatch.setattr(precision, "on_cpu", lambda: False)
    monkeypatch.setattr(paddle.amp, "auto_cast", auto_cast)
    return asked


def test_bf16_casts_each_forward_pass(tmp_path, casts):
    record(tiny.task(tmp_path), steps=2, precision="bf16")
    assert casts == ["bfloat16"] * 2


def test_fp16_lowers_its_scale_on_overflow_and_loses_no_update(tmp_path, casts):
    backbone = tiny.backbone()
    # What float16 would do to a large scaled gradient.
    backbone.embeddings.norm.bias.register_hook(
        lambda g: paddle.where(g.abs() > 100, g * float("inf"), g)
    )
    scaled = record(tiny.task(tmp_path), backbone, steps=2, precision="fp16", **PLAIN_SGD)
    assert 1 < scaled.trainer.learner.precision.scale < 2**15
    assert set(casts) == {"float16"}
    assert_close(scaled.weights[-1], record(tiny.task(tmp_path), steps=2, **PLAIN_SGD).weights[-1])

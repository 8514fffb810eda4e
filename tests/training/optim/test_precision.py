from contextlib import contextmanager

import pytest

import palm
from palm.config.machine import processor_name
from palm.kernels import bfloat16, choose_kernels
from palm.runtime import paddle
from palm.training.optim import precision
from palm.training.run import identity
from tests import tiny
from tests.kernels.narrow import provide_bfloat16
from tests.training import durable
from tests.training.rig import PLAIN_SGD, assert_close, moved, record


@pytest.fixture
def with_bfloat16(monkeypatch):
    provide_bfloat16(monkeypatch)


def lacking(monkeypatch):
    monkeypatch.setattr(bfloat16, "obstacle", lambda: "this processor lacks it")


@pytest.mark.parametrize(
    ("settings", "why"),
    [
        ({"precision": "bf16"}, "bf16 has no effect, as this processor lacks it"),
        ({"precision": "fp16"}, "fp16 has no effect, as it needs an accelerator"),
        ({"precision": "bf16", "kernels": "plain"}, "needs the fused kernels"),
    ],
)
def test_a_cpu_says_why_it_stays_in_float32(tmp_path, monkeypatch, caplog, settings, why):
    lacking(monkeypatch)
    weights = record(tiny.task(tmp_path), device="cpu", **settings).weights[-1]
    assert why in caplog.text
    same = record(tiny.task(tmp_path), **settings | {"precision": "fp32"}).weights[-1]
    assert not moved(weights, same)


def test_auto_is_bfloat16_where_that_runs(tmp_path, monkeypatch, caplog, with_bfloat16):
    def weights(name):
        return record(tiny.task(tmp_path), precision=name).weights[-1]

    assert not moved(weights("auto"), weights("bf16"))
    assert moved(weights("auto"), weights("fp32"))
    assert not moved(weights("auto"), record(tiny.task(tmp_path)).weights[-1])
    lacking(monkeypatch)
    assert not moved(weights("auto"), weights("fp32"))
    assert "precision" not in caplog.text


class Bag(palm.Backbone):
    hidden_size = 32

    def __init__(self, *, vocab_size):
        super().__init__()
        self.words = paddle.nn.Embedding(vocab_size, 32)

    def forward(self, inputs):
        tokens = self.words(inputs["input_ids"])
        return {"tokens": tokens, "mask": inputs["attention_mask"], "pooled": tokens.mean(1)}


class Wrapping(palm.Backbone):
    hidden_size = 32

    def __init__(self, *, vocab_size):
        super().__init__()
        self.encoder = tiny.backbone(vocab_size=vocab_size)

    def forward(self, inputs):
        return self.encoder(inputs)


@pytest.mark.parametrize("kind", [Bag, Wrapping])
def test_a_plug_in_backbone_trains_in_bfloat16_or_says_why_not(
    tmp_path, caplog, with_bfloat16, kind
):
    def weights(name):
        palm.runtime.seed(0)
        backbone = kind(vocab_size=len(tiny.VOCABULARY))
        return record(tiny.task(tmp_path), backbone, precision=name).weights[-1]

    has_effect = bool(moved(weights("bf16"), weights("fp32")))
    assert has_effect == (kind is Wrapping) == ("does not use the fused" not in caplog.text)


def test_only_training_is_in_bfloat16(tmp_path, monkeypatch, with_bfloat16):
    multiply, training = bfloat16.multiply, set()

    def watched(tokens, weight):
        training.add(paddle.is_grad_enabled())
        return multiply(tokens, weight)

    monkeypatch.setattr(bfloat16, "multiply", watched)
    assert palm.train(tiny.job(tmp_path, steps=2, precision="bf16"))["dev"]
    assert training == {True}


def test_bfloat16_resumes_exactly_or_says_what_changed(
    tmp_path, monkeypatch, caplog, with_bfloat16
):
    def job(name):
        (tmp_path / name).mkdir()
        return tiny.job(tmp_path / name, steps=6, save_every=3, precision="auto")

    whole, broken, elsewhere = map(job, ("whole", "broken", "elsewhere"))
    palm.train(whole)
    durable.crash(broken, 5)
    durable.crash(elsewhere, 5)
    palm.train(broken, resume=True)
    assert durable.outcome(broken["output"]) == durable.outcome(whole["output"])
    assert "will differ" not in caplog.text

    lacking(monkeypatch)
    monkeypatch.setattr(identity, "processor_name", lambda: "another")
    palm.train(elsewhere, resume=True)
    assert (
        f"precision was bf16, is fp32; processor was {processor_name()}, is another" in caplog.text
    )


@pytest.fixture
def casts(monkeypatch):
    """Takes an accelerator's path on this CPU, and lists the casts that were asked for."""
    asked = []

    @contextmanager
    def mixed_precision(dtype):
        asked.append(dtype)
        yield

    monkeypatch.setattr(precision, "on_cpu", lambda: False)
    monkeypatch.setattr(precision, "multiplies_in", lambda dtype: True)
    monkeypatch.setattr(precision, "mixed_precision", mixed_precision)
    return asked


@pytest.mark.parametrize(
    ("has", "asked", "chosen"),
    [
        (["bfloat16", "float16"], "auto", "bf16"),
        (["float16"], "auto", "fp16"),
        ([], "auto", "fp32"),
        (["float16"], "bf16", "fp32"),
    ],
)
def test_an_accelerator_takes_the_best_that_it_has(monkeypatch, caplog, casts, has, asked, chosen):
    monkeypatch.setattr(precision, "multiplies_in", has.__contains__)
    made = precision.Precision(asked, choose_kernels("plain"), tiny.backbone())
    assert (made.name, made.scale > 1) == (chosen, chosen == "fp16")
    assert ("Paddle has no bfloat16" in caplog.text) == (asked == "bf16")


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
    assert_close(
        scaled.weights[-1],
        record(tiny.task(tmp_path), steps=2, precision="fp32", **PLAIN_SGD).weights[-1],
    )


@pytest.mark.parametrize(
    ("before", "now", "scale"),
    [("fp32", "fp16", 2**15), ("fp16", "fp32", 1), ("fp16", "bf16", 1), ("fp16", "fp16", 2**14)],
)
def test_a_loss_scale_is_resumed_only_from_fp16_in_fp16(casts, before, now, scale):
    earlier, resumed = (
        precision.Precision(name, choose_kernels("plain"), tiny.backbone())
        for name in (before, now)
    )
    earlier.back_off()
    resumed.set_extra_state(earlier.get_extra_state())
    assert resumed.scale == scale


def test_an_overflow_that_no_scale_cures_points_to_fp32(tmp_path, caplog, casts):
    backbone = tiny.backbone(layers=1)
    backbone.embeddings.norm.bias.register_hook(lambda g: g * float("inf"))
    with pytest.raises(palm.PalmError, match="A gradient is not finite"):
        record(tiny.task(tmp_path), backbone, precision="fp16")
    assert caplog.text.count("set trainer.precision: fp32") == 1

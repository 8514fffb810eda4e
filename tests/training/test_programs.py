import numpy as np
import pytest

import palm
from palm.model.state import named_tensors
from palm.runtime import nn, paddle
from tests import tiny
from tests.export.bundles import close_to
from tests.training.rig import PLAIN_SGD, assert_close, record


class Normed(palm.Classify):
    """Has buffers that training changes, and counts how often Python runs its forward."""

    def build(self, backbone):
        super().build(backbone)
        self.batch_norm = nn.BatchNorm1D(backbone.hidden_size)
        self.calls = Calls()

    def forward(self, inputs):
        self.calls.add()
        return super().forward({**inputs, "pooled": self.batch_norm(inputs["pooled"])})


class Calls:
    count = 0

    def add(self):
        self.count += 1


def run(folder, **settings):
    heads = {
        "intent": Normed("intent", dropout=0.0),
        "slots": palm.Tag("slots", dropout=0.0, crf=True),
    }
    task = tiny.task(folder, heads=heads, dev=folder / "dev.jsonl")
    return record(task, **{**PLAIN_SGD, "learning_rate": 0.01, "steps": 9, **settings})


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return [run(tmp_path_factory.mktemp("programs"), static=static) for static in (False, True)]


def first_batch(trainer):
    return trainer.batches(trainer.tasks["travel"], np.arange(5), 0)[0]


def test_static_losses_buffers_and_scores_equal_eager_ones(runs):
    eager, static = runs
    assert [u.loss for u in static.updates] == pytest.approx([u.loss for u in eager.updates], 1e-4)
    states = [{n: t.numpy() for n, t in named_tensors(r.trainer.model).items()} for r in runs]
    assert np.abs(states[0]["heads.intent.batch_norm._mean"]).max() > 0.01
    assert_close(*states, 1e-4)
    assert static.trainer.evaluate() == close_to(eager.trainer.evaluate())


def test_a_program_is_compiled_once_until_it_is_reset(runs):
    trainer = runs[1].trainer
    calls, batch = trainer.model.heads["intent"].calls, first_batch(trainer)
    program = trainer.program("travel", "eval")
    assert program is trainer.program("travel", "eval") is not trainer.program("travel", "train")
    before = calls.count
    program(batch.inputs, batch.labels)
    program(
        {key: array[:2] for key, array in batch.inputs.items()},
        {
            head: {key: array[:2] for key, array in labels.items()}
            for head, labels in batch.labels.items()
        },
    )
    assert calls.count == before + 1
    program.reset()
    program(batch.inputs, batch.labels)
    assert calls.count == before + 2


def test_a_program_lists_its_parts(runs):
    trainer = runs[0].trainer
    train, predict = trainer.program("travel", "train"), trainer.program("travel", "predict")
    batch = first_batch(trainer)
    assert train.inputs.keys() == batch.inputs.keys()
    assert {h: set(a) for h, a in train.labels.items()} == {
        h: set(a) for h, a in batch.labels.items()
    }
    assert (train.losses, train.outputs) == (["intent", "slots"], {})
    assert (predict.losses, predict.labels) == ([], {})
    assert "logits" in predict.outputs["intent"]
    assert list(train.parameters) == list(tiny.weights(trainer.model))


def test_static_dropout_is_on_in_training_only(tmp_path):
    trainer = palm.Trainer(tiny.backbone(dropout=0.5), tiny.task(tmp_path), static=True)
    batch = first_batch(trainer)

    def losses(mode):
        program = trainer.program("travel", mode)
        return {program(batch.inputs, batch.labels).losses["intent"].sum.item() for _ in range(3)}

    paddle.seed(0)
    assert (len(losses("train")), len(losses("eval"))) == (3, 1)


class Recurrent(palm.Classify):
    inputs = {"tokens": palm.Attr(("batch", "tokens", -1))}

    def recur(self, tokens):
        state = paddle.zeros_like(tokens[:, 0])
        for index in range(paddle.shape(tokens)[1]):
            state = paddle.tanh(state + tokens[:, index])
        return state

    def forward(self, inputs):
        return super().forward({"pooled": self.recur(inputs["tokens"])})


class RecurrentInABranch(Recurrent):
    def forward(self, inputs):
        state = inputs["tokens"][:, 0]
        if state.abs().sum() > 0:
            state = self.recur(inputs["tokens"])
        return palm.Classify.forward(self, {"pooled": state})


@pytest.mark.parametrize("head", [Recurrent, RecurrentInABranch])
def test_a_loop_that_would_lose_its_gradient_is_refused(tmp_path, head):
    with pytest.raises(palm.PalmError, match="'travel' has a Python loop of variable length"):
        record(tiny.task(tmp_path, heads={"intent": head("intent")}), static=True)
    assert paddle.in_dynamic_mode()
    assert not paddle.jit.dy2static.parameter_recorder._global_parameter_recorder.tensor2value
    record(tiny.task(tmp_path, heads={"intent": head("intent")}), static=False)
    record(tiny.task(tmp_path), static=True)

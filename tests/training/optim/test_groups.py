import numpy as np
import pytest

import palm
from tests import tiny
from tests.training.rig import PLAIN_SGD, assert_close, moved, record

DENSE = "backbone.layers.0.expand.weight"


def test_rates_follow_the_head_the_group_and_the_depth(tmp_path):
    groups = [{"match": "heads.slots", "learning_rate": 0.7}]
    run = record(
        tiny.task(tmp_path), **PLAIN_SGD, head_learning_rate=0.3, layer_decay=0.5, groups=groups
    )
    rates = {"heads.slots": 0.7, "heads.intent": 0.3, "backbone.layers.1": 0.1}
    rates |= {"backbone.layers.0": 0.05, "backbone.embeddings": 0.025}
    expected = {
        name: run.weights[0][name] - rate * gradient
        for name, gradient in run.gradients[0].items()
        for prefix, rate in rates.items()
        if name.startswith(prefix)
    }
    assert_close(run.weights[1], expected, 1e-7)


def test_weight_decay_spares_biases_and_norms(tmp_path):
    without = record(tiny.task(tmp_path), **PLAIN_SGD).weights[1]
    decayed = record(tiny.task(tmp_path), **{**PLAIN_SGD, "weight_decay": 0.5}).weights[1]
    assert moved(without, decayed) == {name for name, w in without.items() if w.ndim > 1}


def test_a_frozen_backbone_has_no_backward_pass_and_can_be_thawed(tmp_path):
    backbone, tracked = tiny.backbone(), []
    backbone.register_forward_post_hook(
        lambda *args: tracked.append(not args[2]["tokens"].stop_gradient)
    )
    run = record(tiny.task(tmp_path), backbone, groups=[{"match": "backbone.*", "frozen": True}])
    assert moved(*run.weights) == {name for name in run.weights[0] if name.startswith("heads.")}
    assert DENSE in moved(*record(tiny.task(tmp_path), backbone).weights)
    assert tracked == [False, True]


def test_penalties_are_added_to_the_loss_and_its_gradient(tmp_path):
    free = record(tiny.task(tmp_path), **PLAIN_SGD)
    run = record(tiny.task(tmp_path), **PLAIN_SGD, groups=[{"match": DENSE, "l1": 0.01, "l2": 0.2}])
    weights = run.weights[0][DENSE]
    penalty = 0.01 * np.abs(weights).sum() + 0.2 * (weights**2).sum()
    assert run.updates[0].loss - free.updates[0].loss == pytest.approx(penalty, 1e-4)
    pull = 0.01 * np.sign(weights) + 0.4 * weights
    assert_close(run.weights[1], free.weights[1] | {DENSE: free.weights[1][DENSE] - 0.1 * pull})


def test_max_norm_shrinks_only_long_columns_and_comes_before_the_average(tmp_path):
    free = record(tiny.task(tmp_path)).weights[1][DENSE]
    norms = np.linalg.norm(free, axis=0)
    limit = float(np.median(norms))
    run = record(tiny.task(tmp_path), groups=[{"match": DENSE, "max_norm": limit}], average="ema")
    np.testing.assert_allclose(run.weights[1][DENSE], free * np.minimum(1, limit / norms), 1e-5)
    with run.trainer.average.apply():
        assert_close(tiny.weights(run.trainer.model), run.weights[1])


@pytest.mark.parametrize(
    ("patterns", "message"),
    [
        (["backbone.embedings.*"], r"matches no parameter. Did you mean 'backbone.embeddings.\*'"),
        (["backbone", "backbone.layers"], "groups.1: earlier groups take all"),
    ],
)
def test_a_pattern_that_takes_nothing_is_an_error(tmp_path, patterns, message):
    with pytest.raises(palm.PalmError, match=message):
        record(tiny.task(tmp_path), groups=[{"match": pattern} for pattern in patterns])


@pytest.mark.parametrize("kernels", ["fused", "plain"])
def test_freezing_the_norms_changes_no_other_gradient(tmp_path, kernels):
    def gradients(groups):
        task = tiny.task(tmp_path, heads={"words": palm.MaskedLM()})
        trainer = palm.Trainer(tiny.backbone(), task, groups=groups, kernels=kernels)
        for name, parameter in trainer.model.named_parameters():
            if name.endswith("norm.weight"):
                parameter.set_value(np.linspace(0.5, 2, 32, dtype="float32"))
        found = trainer.learner.gradients(task, trainer.batches(task, np.arange(8), 0), 1)[1]
        return {name: grad.numpy() for name, grad in found.items() if "norm" not in name}

    assert_close(gradients([{"match": "*norm*", "frozen": True}]), gradients([]))

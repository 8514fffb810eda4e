import pytest

import palm
from palm.runtime import paddle
from tests import tiny
from tests.training.rig import PLAIN_SGD, assert_close, record

NAME = "backbone.layers.0.expand.weight"
PEERS = {
    "adamw": ({"beta1": 0.8, "beta2": 0.9, "epsilon": 1e-3}, paddle.optimizer.AdamW),
    "adam": ({"beta1": 0.8, "beta2": 0.9, "epsilon": 1e-3}, paddle.optimizer.Adam),
    "sgd": ({"momentum": 0.7}, paddle.optimizer.Momentum),
    "adagrad": ({"epsilon": 1e-3}, paddle.optimizer.Adagrad),
}


@pytest.mark.parametrize("kind", PEERS)
def test_a_groups_optimizer_equals_paddles_own(tmp_path, kind):
    options, peer = PEERS[kind]
    group = {"match": NAME, "optimizer": {"type": kind, **options}}
    group |= {"learning_rate": 0.02, "weight_decay": 0.3}
    run = record(tiny.task(tmp_path), steps=4, groups=[group], **PLAIN_SGD)
    start = paddle.nn.initializer.Assign(run.weights[0][NAME])
    twin = paddle.create_parameter(run.weights[0][NAME].shape, "float32", default_initializer=start)
    optimizer = peer(learning_rate=0.02, parameters=[twin], weight_decay=0.3, **options)
    for gradients in run.gradients:
        (twin * paddle.to_tensor(gradients[NAME])).sum().backward()
        optimizer.step()
        optimizer.clear_grad()
    assert_close({NAME: run.weights[-1][NAME]}, {NAME: twin.numpy()})


SIGN = """
import palm

class Sign(palm.Optimizer):
    slots = ("total",)

    def __init__(self, *, size):
        self.size = size

    def update(self, parameter, gradient, slots, step):
        parameter.subtract_(slots["total"].add_(gradient * 0 + self.size) * step.rate)
"""


@pytest.mark.parametrize("from_file", [True, False])
def test_a_plug_in_optimizer_keeps_its_slots(tmp_path, from_file):
    (tmp_path / "sign.py").write_text(SIGN)
    exec(SIGN, made := {})
    optimizer = (
        {"type": f"{tmp_path}/sign.py:Sign", "size": 2} if from_file else made["Sign"](size=2)
    )
    run = record(tiny.task(tmp_path), steps=2, **{**PLAIN_SGD, "optimizer": optimizer})
    assert_close(run.weights[2], {name: w - 0.1 * (2 + 4) for name, w in run.weights[0].items()})


def test_a_plug_ins_unknown_key_is_named(tmp_path):
    (tmp_path / "sign.py").write_text(SIGN)
    with pytest.raises(palm.PalmError, match="Sign has no key 'sise'. Did you mean 'size'"):
        record(tiny.task(tmp_path), optimizer={"type": f"{tmp_path}/sign.py:Sign", "sise": 2})

import pytest

from palm.model.model import Model
from tests import tiny


@pytest.mark.parametrize("training", [True, False])
def test_a_mode_reaches_every_layer_and_is_undone(training):
    model = Model(tiny.backbone(), {})
    model.train() if training else model.eval()
    model.backbone.eval() if training else model.backbone.train()
    layers = model.sublayers(include_self=True)
    before = [layer.training for layer in layers]
    with model.mode(training=training):
        assert {layer.training for layer in layers} == {training}
    assert [layer.training for layer in layers] == before

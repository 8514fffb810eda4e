"""Both exports follow whatever `Model.features` wires."""

import copy

import numpy as np
import pytest

import palm
from palm.datasets.codec import Codec
from palm.export.contents import Contents
from palm.export.tracing import write_paddle
from palm.inference.engines.graph import GraphRuntime
from palm.model.model import Model
from tests import tiny
from tests.export.bundles import scramble


class Branching(Model):
    """The head `twin` has a top layer and a pooler of its own."""

    def features(self, inputs, heads, guard=None):
        encoder = self.backbone
        shared = encoder.run(encoder.start(inputs), encoder.layers[:1])
        usual = encoder.pool(encoder.run(shared, encoder.layers[1:]))
        own = encoder.pool(encoder.run(shared, self.top), self.pooler)
        given = {"intent": usual, "alike": usual, "twin": own}
        return {head: {key: given[head][key] for key in self.heads[head].inputs} for head in heads}

    def parameters_of(self, heads):
        return dict(self.named_parameters())


@pytest.mark.parametrize("format", ["paddle", "onnx"])
def test_heads_that_share_parameters_may_read_different_vectors(tmp_path, format):
    first = palm.Classify("intent")
    heads = {"intent": first, "alike": palm.Shared(first), "twin": palm.Shared(first)}
    task = tiny.task(tmp_path, heads=heads)
    palm.Trainer(backbone := tiny.backbone(pooling="pooler"), task, steps=1)
    model = Branching(backbone, heads)
    model.top, model.pooler = copy.deepcopy(backbone.layers[1:]), copy.deepcopy(backbone.pooler)
    scramble(model)
    model.eval()
    codec = Codec(tiny.reader(tmp_path), {name: head.target for name, head in heads.items()})
    contents = Contents(model, {"travel": codec})
    assert contents.owners == {"intent": "intent", "alike": "intent", "twin": "twin"}

    ids = np.random.default_rng(0).integers(5, 20, (4, 6))
    inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    wanted = model.predict(inputs, list(heads))
    [key] = wanted["twin"]
    gap = np.abs(wanted["twin"][key] - wanted["intent"][key]).max()
    assert gap > 0.1

    def check(signature, tolerance):
        given = GraphRuntime(tmp_path, signature)(inputs, list(heads))
        for head in heads:
            np.testing.assert_allclose(given[head][key], wanted[head][key], atol=tolerance)

    if format == "paddle":
        check(write_paddle(contents, tmp_path), 1e-4)
    else:
        from palm.export.onnx_format import OnnxWriter

        writer = OnnxWriter(contents)
        check(writer.write(tmp_path, int8=False), 1e-4)
        check(writer.write(tmp_path, int8=True), gap / 4)

"""Every head as a static graph, at other sizes than the first."""

import numpy as np
import onnxruntime
import pytest

from palm.export.translation import translate
from palm.runtime import nn, paddle
from tests.heads.built import MAKERS, WIDTH, batch, build, gradients, loss_of, tensors

SIZES = [(4, 6), (2, 9)]


class Graph(nn.Layer):
    def __init__(self, head):
        super().__init__()
        self.head = head

    def forward(self, inputs, labels):
        outputs = self.head(inputs)
        if labels:
            return list(self.head.loss(outputs, labels))
        return [outputs[name] for name in self.head.target.output_attrs]


def specs(arrays):
    return {
        name: paddle.static.InputSpec(
            [size if size in (WIDTH, 3) else -1 for size in array.shape], array.dtype, name, True
        )
        for name, array in arrays.items()
    }


# A CRF's loss stays eager; the programs' tests cover it.
@pytest.mark.parametrize("name", [name for name in MAKERS if name != "crf"])
def test_static_training_equals_eager(name):
    head = build(MAKERS[name]())
    head.train()
    head.dropout.p = 0.0
    graph = paddle.jit.to_static(
        Graph(head), list(map(specs, batch(head))), full_graph=True, backend=None
    )
    for size in SIZES:
        arrays = batch(head, *size)
        eager, (total, count) = loss_of(head, *arrays), graph(*map(tensors, arrays))
        assert count.item() == eager.count.item()
        np.testing.assert_allclose(gradients(head, total), gradients(head, eager.sum), atol=1e-5)


@pytest.mark.parametrize("name", MAKERS)
def test_onnx_equals_eager(name, tmp_path):
    head = build(MAKERS[name]())
    graph = paddle.jit.to_static(
        Graph(head), [specs(batch(head)[0]), {}], full_graph=True, backend=None
    )
    graph.eval()
    paddle.jit.save(graph, str(tmp_path / "head"))
    session = onnxruntime.InferenceSession(translate(tmp_path / "head").SerializeToString())
    batches = [batch(head, *size)[0] for size in SIZES]
    if name == "mlm":
        batches.append({**batches[0], "input_ids": np.ones(SIZES[0], np.int64)})
    for inputs in batches:
        eager = head(tensors(inputs))
        for key, output in zip(head.target.output_attrs, session.run(None, inputs), strict=True):
            np.testing.assert_allclose(output, eager[key].numpy(), atol=1e-5)

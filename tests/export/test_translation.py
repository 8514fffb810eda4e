"""Translated programs against Paddle, in the forms that plug-ins use and built-in heads do not."""

import numpy as np
import onnxruntime
import pytest

from palm.export.onnx_operations import UntranslatableError
from palm.export.translation import translate
from palm.runtime import nn, paddle

F = nn.functional


class Forms(nn.Layer):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(4, weight_attr=nn.initializer.Normal())
        self.register_buffer("shift", paddle.arange(4.0), persistable=False)

    def forward(self, x):
        return [
            F.gelu(self.norm(x), approximate=True) + self.shift,
            F.sigmoid(x).log() - (x.exp() / (x * x + 1).sqrt()),
            x.clip(-0.5, 0.25),
            (x * 3).astype("int32").clip(max=1),
            x.sum(),
            x.sum([0, -1], keepdim=True),
            (x.astype("int64") == 0).sum(1),
            x[:, 1:, :-1],
            x[1, :, 2],
            x.flatten(1),
            x.flatten(),
            x.unsqueeze([0, 2, -1]),
            x.reshape([0, -1, 2]),
            paddle.matmul(x, x, transpose_x=True),
            paddle.stack(paddle.unbind(x, -1), -2),
            paddle.concat([x, x * 2], -1),
            F.softmax(x, 1),
            *paddle.topk(x, 2, axis=1, largest=False),
        ]


class Last(nn.Layer):
    def forward(self, x):
        return x[:, -1]


def translated(layer, folder):
    layer.eval()
    spec = paddle.static.InputSpec([-1, -1, 4], "float32", "x")
    static = paddle.jit.to_static(layer, [spec], full_graph=True, backend=None)
    paddle.jit.save(static, str(folder / "layer"))
    return translate(folder / "layer")


def test_each_form_gives_what_paddle_does(tmp_path):
    layer, x = Forms(), np.random.default_rng(0).normal(size=(2, 3, 4)).astype("float32")
    wanted = [tensor.numpy() for tensor in layer(paddle.to_tensor(x))]
    session = onnxruntime.InferenceSession(translated(layer, tmp_path).SerializeToString())
    for ours, theirs in zip(session.run(None, {"x": x}), wanted, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_a_form_that_would_differ_is_left_to_paddle2onnx(tmp_path):
    with pytest.raises(UntranslatableError, match="slice"):
        translated(Last(), tmp_path)

import numpy as np
import onnx
import onnxruntime
import pytest

from palm.attrs import TEXT_INPUTS, Attr
from palm.export import onnx_format
from palm.export.int8 import quantize
from palm.export.int8_kernels import Int8Kernels
from palm.export.onnx_graph import OnnxGraph
from palm.export.onnx_kernels import OnnxKernels
from palm.inference.engines.onnx_runtime import OnnxEngine
from palm.kernels import choose_kernels
from palm.model.model import to_tensors
from palm.runtime import nn, paddle
from tests import tiny
from tests.export.bundles import scramble

MASK = np.array([[1] * 9, [1] * 4 + [0] * 5, [0, 0, 1, 1, 0, 1, 1, 1, 0], [0] * 9])
INPUTS = {
    "input_ids": np.random.default_rng(0).integers(0, 20, MASK.shape),
    "attention_mask": MASK,
    "token_type_ids": np.random.default_rng(1).integers(0, 2, MASK.shape),
}


def graph_of(int8=False, **options):
    backbone = tiny.backbone(**options)
    scramble(backbone)
    return written(backbone, int8)


def written(backbone, int8=False, kernels="plain"):
    graph = OnnxGraph()
    backbone.use_kernels(Int8Kernels(graph) if int8 else OnnxKernels(graph))
    values = backbone({name: graph.input(name, attr) for name, attr in TEXT_INPUTS.items()})
    values["embedding_table"] = graph.name(values["embedding_table"].numpy())
    restored = quantize(graph) if int8 else {}
    for name in ("tokens", "pooled", "embedding_table"):
        graph.output(name, backbone.outputs[name], restored.get(values[name], values[name]))
    backbone.use_kernels(choose_kernels(kernels))
    expected = backbone(to_tensors(INPUTS))
    return graph, [expected[output.name].numpy() for output in graph.outputs]


def run(graph, inputs=INPUTS):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(graph.model().SerializeToString(), options).run(
        None, inputs
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"position_offset": 2, "token_types": 1, "pooling": "first", "epsilon": 1e-5},
        {"token_types": 0, "activation": "gelu_tanh", "attention_heads": 1},
        {"task_types": 3, "activation": "relu", "pooling": "pooler", "attention_heads": 4},
        {"layers": 0},
        *tiny.FAMILIES.values(),
    ],
)
def test_the_graph_computes_what_the_backbone_does_under_any_mask(options):
    graph, expected = graph_of(**options)
    onnx.checker.check_model(graph.model(), full_check=True)
    assert [opset.domain for opset in graph.model().opset_import] == [""]
    for given, wanted in zip(run(graph), expected, strict=True):
        np.testing.assert_allclose(given, wanted, atol=2e-5)


def test_int8_is_near_and_a_third_of_the_size():
    graph, expected = graph_of(int8=True, vocab_size=8000)
    for given, wanted in zip(run(graph), expected, strict=True):
        assert 0 < np.linalg.norm(given - wanted) < 0.06 * np.linalg.norm(wanted)
    assert graph.model().ByteSize() < graph_of(vocab_size=8000)[0].model().ByteSize() / 2.5


@pytest.mark.parametrize("options", [{}, *tiny.FAMILIES.values()])
def test_an_int8_row_is_near_and_does_not_depend_on_its_batch(options):
    graph, (wanted, *_) = graph_of(int8=True, **options)
    assert 0 < np.linalg.norm(run(graph)[0] - wanted) < 0.1 * np.linalg.norm(wanted)
    alone = run(graph, {name: array[1:2, :4] for name, array in INPUTS.items()})
    np.testing.assert_allclose(alone[0][0], run(graph)[0][1, :4], atol=1e-5)


def int8_dense(tokens, weight, activation=None):
    graph = OnnxGraph()
    kernels, rows = Int8Kernels(graph), Attr((-1, -1), "float32")
    kernels.layout(graph.input("mask", TEXT_INPUTS["attention_mask"]))
    given = graph.input("tokens", rows)
    given = kernels.activate(given, activation) if activation else given
    graph.output("product", rows, kernels.product(given, np.float32(weight)))
    mask = np.ones((1, len(tokens)), np.int64)
    return run(graph, {"mask": mask, "tokens": np.float32(tokens)})[0]


@pytest.mark.parametrize("width", [64, 37])
def test_int8_sums_do_not_overflow_at_the_largest_values_and_zeros_stay_zero(width):
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (width, 20))
    weight = np.column_stack([np.ones(width), -np.ones(width), np.zeros(width), signs])
    tokens = np.outer([1000, -1, 0.001, 0], np.ones(width))
    for given, wanted in zip(int8_dense(tokens, weight), tokens @ weight, strict=True):
        np.testing.assert_allclose(given, wanted, atol=0.01 * np.abs(wanted).max())


@pytest.mark.parametrize("activation", ["gelu", "gelu_tanh", "relu"])
def test_int8_keeps_the_small_negative_values_of_an_activation(activation):
    tokens = np.stack([np.linspace(-3, top, 64) for top in (-0.5, 0.1, 8)])
    wanted = choose_kernels("plain").activate(paddle.to_tensor(tokens), activation).numpy()
    given = int8_dense(tokens, np.eye(64), activation)
    np.testing.assert_allclose(given[:2], wanted[:2], atol=0.002)
    np.testing.assert_allclose(given[2], wanted[2], atol=0.025)


def test_weights_beyond_a_protocol_buffer_go_into_a_file_of_their_own(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_format, "_MOST_INLINE_BYTES", 1000)
    graph, expected = graph_of()
    onnx_format._save(graph, tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx.data").stat().st_size > (tmp_path / "model.onnx").stat().st_size
    [tokens] = OnnxEngine(tmp_path / "model.onnx").run(["tokens"], INPUTS)
    np.testing.assert_allclose(tokens, expected[0], atol=2e-5)


class PreNormBlock(nn.Layer):
    """A norm before each part, a gated feed-forward layer, and no bias anywhere."""

    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(32, bias_attr=False)
        self.qkv = nn.Linear(32, 96, bias_attr=False)
        self.out, self.up, self.gate = (nn.Linear(32, 32, bias_attr=False) for _ in range(3))

    def forward(self, tokens, layout, kernels, options):
        normed = kernels.norm(tokens, self.norm, epsilon=1e-5)
        context = kernels.attend(normed, self.qkv, layout, heads=1, dropout=0.0)
        tokens = kernels.add(tokens, kernels.dense(context, self.out))
        normed = kernels.norm(tokens, self.norm, epsilon=1e-5)
        gates = kernels.dense_activation(normed, self.gate, "gelu")
        return kernels.add(tokens, kernels.multiply(kernels.dense(normed, self.up), gates))

    def on_one_row(self, row):
        query, key, value = self.qkv(self.norm(row)).split(3, axis=-1)
        row = row + self.out(nn.functional.softmax(query @ key.T / 32**0.5) @ value)
        return row + self.up(self.norm(row)) * nn.functional.gelu(self.gate(self.norm(row)))


def test_a_pre_norm_block_without_biases_runs_on_every_back_end():
    backbone, block = tiny.backbone(layers=0), PreNormBlock()
    backbone.layers.append(block)
    scramble(backbone)
    embedded = backbone.embed(to_tensors(INPUTS)).numpy()
    rows = [paddle.to_tensor(embedded[row, MASK[row] > 0]) for row in range(3)]
    wanted = paddle.concat([block.on_one_row(row) for row in rows]).numpy()
    graph, plain = written(backbone)
    for tokens, *_ in (plain, written(backbone, kernels="fused")[1], run(graph)):
        np.testing.assert_allclose(tokens[MASK > 0], wanted, atol=2e-4)

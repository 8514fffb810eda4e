import numpy as np
import onnx
import onnxruntime
import pytest

from palm.attrs import TEXT_INPUTS
from palm.export import onnx_format
from palm.export.int8 import quantize
from palm.export.onnx_encoder import write_encoder
from palm.export.onnx_graph import OnnxGraph
from palm.inference.engines.onnx_runtime import OnnxEngine
from palm.kernels import choose_kernels
from palm.model.model import to_tensors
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
    backbone.use_kernels(choose_kernels("plain"))
    graph = OnnxGraph()
    for name, attr in TEXT_INPUTS.items():
        graph.input(name, attr)
    values = write_encoder(graph, backbone)
    restored = quantize(graph) if int8 else {}
    for name in ("tokens", "pooled", "embedding_table"):
        graph.output(name, backbone.outputs[name], restored.get(values[name], values[name]))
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


def test_an_int8_row_does_not_depend_on_its_batch():
    graph, _ = graph_of(int8=True)
    alone = run(graph, {name: array[1:2, :4] for name, array in INPUTS.items()})
    np.testing.assert_allclose(alone[0][0], run(graph)[0][1, :4], atol=1e-5)


def test_weights_beyond_a_protocol_buffer_go_into_a_file_of_their_own(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_format, "_MOST_INLINE_BYTES", 1000)
    graph, expected = graph_of()
    onnx_format._save(graph, tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx.data").stat().st_size > (tmp_path / "model.onnx").stat().st_size
    [tokens] = OnnxEngine(tmp_path / "model.onnx").run(["tokens"], INPUTS)
    np.testing.assert_allclose(tokens, expected[0], atol=2e-5)

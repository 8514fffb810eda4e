import numpy as np
import pytest

from palm.attrs import TEXT_INPUTS
from palm.export.paddle_kernels import InferenceKernels
from palm.export.tracing import _Part, _save
from palm.inference.engines.paddle_inference import PaddleEngine
from palm.kernels import choose_kernels
from palm.model.model import Model, to_tensors
from tests import tiny
from tests.export.bundles import scramble
from tests.export.test_onnx_kernels import INPUTS


@pytest.mark.parametrize(
    "options",
    [
        {"position_offset": 2, "token_types": 1, "pooling": "first"},
        {"activation": "gelu_tanh", "pooling": "pooler", "attention_heads": 4},
        *tiny.FAMILIES.values(),
    ],
)
def test_the_program_computes_what_the_backbone_does_under_any_mask(options, tmp_path):
    backbone, names = tiny.backbone(**options), ["tokens", "pooled"]
    scramble(backbone)
    kernels, model = InferenceKernels(backbone.attention_heads), Model(backbone, {})
    _save(_Part(backbone, names), TEXT_INPUTS, tmp_path / "model", model, "It", kernels)
    engine = PaddleEngine(tmp_path / "model.json", tmp_path / "model.pdiparams")
    backbone.use_kernels(choose_kernels("padded"))
    for rows in ([0, 1, 2, 3], [3, 2, 0], [1]):
        inputs = {name: ids[rows] for name, ids in INPUTS.items()}
        expected = backbone(to_tensors(inputs))
        for name, given in zip(names, engine.run(engine.outputs, inputs), strict=True):
            np.testing.assert_allclose(given, expected[name].numpy(), atol=2e-5)


def test_a_bundle_is_traced_with_them(bundle_of_every_head):
    program = (bundle_of_every_head("paddle") / "model.json").read_text()
    assert '"1.fc"' in program
    assert '"1.nonzero"' in program

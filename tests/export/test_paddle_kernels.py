import numpy as np
import pytest

from palm.export.paddle_kernels import InferenceKernels
from palm.kernels import choose_kernels
from palm.model.model import to_tensors
from tests import tiny
from tests.export.bundles import scramble
from tests.export.test_onnx_kernels import INPUTS


@pytest.mark.parametrize("rows", [[0, 1, 2, 3], [2, 3, 0], [1]])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"position_offset": 2, "token_types": 1, "pooling": "first", "activation": "gelu_tanh"},
        {"activation": "relu", "pooling": "pooler", "attention_heads": 4},
        *tiny.FAMILIES.values(),
    ],
)
def test_they_compute_what_the_plain_kernels_do_under_any_mask(options, rows):
    backbone, outputs = tiny.backbone(**options), []
    scramble(backbone)
    for kernels in (InferenceKernels(backbone.attention_heads), choose_kernels("padded")):
        backbone.use_kernels(kernels)
        outputs.append(backbone(to_tensors({name: ids[rows] for name, ids in INPUTS.items()})))
    for name in ("tokens", "pooled"):
        np.testing.assert_allclose(*(given[name].numpy() for given in outputs), atol=2e-5)


def test_a_bundle_is_traced_with_them(bundle_of_every_head):
    program = (bundle_of_every_head("paddle") / "model.json").read_text()
    assert '"1.fc"' in program
    assert '"1.nonzero"' in program

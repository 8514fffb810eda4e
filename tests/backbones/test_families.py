"""ModernBERT and MPNet from a folder to a bundle. tests/parity compares them with transformers."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

import palm
from palm.backbones.families import FAMILIES
from palm.errors import PalmError
from palm.kernels import choose_kernels
from palm.model.model import to_tensors
from tests import tiny
from tests.backbones.checkpoints import state_of
from tests.export.bundles import ROWS, close_to, save_scrambled
from tests.kernels.encoders import assert_close, batch, encoder, gradients_of

CONFIG = {
    "vocab_size": len(tiny.VOCABULARY),
    "hidden_size": 32,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": 512,
    "local_attention": 4,
}


def write_folder(folder, family, **config):
    folder, naming, weights = tiny.write_files(folder), FAMILIES[family].naming, {}
    for name, array in state_of(tiny.backbone(**tiny.FAMILIES[family])).items():
        weights |= naming.split(name, array)
    save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(CONFIG | {"model_type": family} | config))
    return folder


@pytest.mark.parametrize("family", tiny.FAMILIES)
@pytest.mark.parametrize("gaps", [False, True])
def test_all_kernels_give_the_same_gradients(family, gaps):
    mask = np.arange(40) < np.array([[40], [3], [21]])
    mask[0, :2] = False
    mask[2, 5:9] = not gaps
    fused, plain, padded = (
        gradients_of(encoder(kernels, **tiny.FAMILIES[family]), batch(mask=mask))
        for kernels in ("fused", "plain", "padded")
    )
    assert all(gradient.any() for gradient in fused.values())
    assert_close(fused, plain, 1e-4)
    assert_close(padded, plain, 1e-4)


@pytest.mark.parametrize("kernels", ["fused", "plain"])
def test_a_local_layer_sees_its_reach_and_no_further(kernels):
    own = {"reaches": [3], "rotary_bases": [100.0]}
    backbone = tiny.backbone(layers=1, family="modernbert", family_options=own)
    backbone.use_kernels(choose_kernels(kernels))
    ids = np.full((2, 40), 7)
    ids[1, 17] = 8
    one, other = backbone(to_tensors({"input_ids": ids, "attention_mask": ids * 0 + 1}))["tokens"]
    assert np.flatnonzero((one - other).abs().max(1).numpy() > 1e-6).tolist() == [*range(14, 21)]


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_bundles_with_private_layers_answer_as_the_model(tmp_path, family):
    job = tiny.job(tmp_path, steps=2) | {"backbone": str(write_folder(tmp_path / "base", family))}
    job["tasks"]["reviews"]["private_layers"] = 1
    job["tasks"]["whole"] = job["tasks"]["reviews"] | {
        "heads": {"stars": {"type": "regress", "label": "stars"}},
        "private_layers": 2,
    }
    model, rows = save_scrambled(job, tmp_path / "model"), ROWS[:4]
    wanted = palm.load(model).predict(rows)
    for form in ("paddle", "onnx"):
        palm.export_model(model, tmp_path / form, format=form, dev={})
        bundle = palm.load(tmp_path / form)
        assert bundle.predict(rows) == close_to(wanted)
        assert bundle.predict(rows, "reviews") == close_to([{"mood": a["mood"]} for a in wanted])


def test_both_forms_of_modernberts_settings_agree(tmp_path):
    older = {"global_attn_every_n_layers": 2, "global_rope_theta": 9, "local_rope_theta": 5}
    newer = {
        "layer_types": ["full_attention", "sliding_attention"],
        "rope_parameters": {
            "full_attention": {"rope_theta": 9.0, "rope_type": "default"},
            "sliding_attention": {"rope_theta": 5.0, "rope_type": "default"},
        },
    }
    for config in (older, newer):
        options = palm.load_backbone(write_folder(tmp_path, "modernbert", **config)).options()
        assert options["family_options"] == {"reaches": [0, 2], "rotary_bases": [9, 5]}


@pytest.mark.parametrize(
    ("family", "config", "message"),
    [
        ("modernbert", {"mlp_bias": True}, "mlp_bias: True"),
        ("modernbert", {"hidden_activation": "silu"}, "silu"),
        ("modernbert", {"layer_types": ["linear_attention"] * 2}, "layer_types"),
        ("modernbert", {"local_attention": 1}, "so small a window"),
        ("modernbert", {"rope_parameters": {"full_attention": {"rope_type": "yarn"}}}, "scaled"),
        ("mpnet", {"relative_attention_num_buckets": 64}, "other buckets"),
    ],
)
def test_settings_that_would_be_computed_wrongly(tmp_path, family, config, message):
    with pytest.raises(PalmError, match=message):
        palm.load_backbone(write_folder(tmp_path, family, **config))


def test_modernbert_gets_a_higher_rate_than_bert_of_its_size(tmp_path):
    own = {"reaches": [0] * 12, "rotary_bases": [100.0] * 12}
    sizes = {"hidden_size": 256, "intermediate_size": 8, "layers": 12}
    rates = [
        palm.Trainer(tiny.backbone(**sizes, **family), tiny.task(tmp_path)).settings.learning_rate
        for family in ({}, {"family": "modernbert", "family_options": own})
    ]
    assert rates == [1.5e-4, pytest.approx(2.5 * 1.5e-4, rel=0.02)]

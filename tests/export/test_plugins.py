import shutil

import pytest

import palm
from palm.export.bundle import export_model
from tests import tiny
from tests.export.bundles import close_to, require, save_scrambled

LAYERS = """
import palm
from palm.runtime import nn, paddle


class Bag(palm.Backbone):
    def __init__(self, *, vocab_size):
        super().__init__()
        self.hidden_size = 16
        self.words, self.dense = nn.Embedding(vocab_size, 16), nn.Linear(16, 16)

    def forward(self, inputs):
        mask = inputs["attention_mask"]
        real = mask.astype("float32").unsqueeze(-1)
        tokens = paddle.tanh(self.dense(self.words(inputs["input_ids"])))
        pooled = (tokens * real).sum(1) / real.sum(1)
        table = self.words.weight
        return {"tokens": tokens, "mask": mask, "pooled": pooled, "embedding_table": table}


class Squared(palm.Classify):
    def forward(self, inputs):
        return {"logits": self.output(inputs["pooled"] * inputs["pooled"])}


class Noisy(palm.Classify):
    def forward(self, inputs):
        return {"logits": self.output(inputs["pooled"] + paddle.rand([1]))}


class Eager(palm.Classify):
    def forward(self, inputs):
        return {"logits": self.output(inputs["pooled"]) * len(inputs["pooled"].numpy().tobytes())}


class Exotic(palm.Classify):
    def forward(self, inputs):
        return {"logits": self.output(paddle.i0(inputs["pooled"]))}
"""
TEXTS = ["fly in new york good", "eat", "sleep in [MASK] now please"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    job, file = tiny.job(folder, steps=0), folder / "layers.py"
    file.write_text(LAYERS)
    job["backbone"] = {"type": f"{file}:Bag", "tokenizer": job["backbone"]["tokenizer"]}
    job["tasks"]["reviews"]["heads"] = {
        name: {"type": f"{file}:{name}", "label": "mood"}
        for name in ("Squared", "Noisy", "Eager", "Exotic")
    }
    job["tasks"]["masks"] = {**job["tasks"]["reviews"], "heads": {"fill": {"type": "mlm"}}}
    return save_scrambled(job, folder / "scrambled")


@pytest.mark.parametrize("format", ["paddle", "onnx"])
def test_a_bundle_needs_no_code_of_a_plugin_head_or_backbone(model, tmp_path, format):
    require(format)
    heads = ["slots", "Squared", "fill"]
    with pytest.raises(palm.PalmError, match="--allow-plugins"):
        export_model(model, tmp_path / "out", format=format, heads=heads)
    export_model(model, tmp_path / "out", format=format, heads=heads, allow_plugins=True)
    assert not list(tmp_path.rglob("*.py"))
    answers = palm.load(model, allow_plugins=True).predict(TEXTS)
    wanted = [{head: answer[head] for head in heads} for answer in answers]
    assert palm.load(tmp_path / "out").predict(TEXTS) == close_to(wanted)


@pytest.mark.parametrize(
    ("head", "format", "message"),
    [
        ("Noisy", "paddle", "'logits' of head 'Noisy' is off by"),
        ("Eager", "onnx", "Head 'Eager' cannot be traced"),
        ("Exotic", "onnx", "Head 'Exotic' cannot be converted to ONNX.*unsupported.*i0"),
    ],
)
def test_a_failed_export_leaves_the_earlier_bundle(
    model, onnx_bundle, tmp_path, capfd, head, format, message
):
    out = shutil.copytree(onnx_bundle, tmp_path / "out")
    with pytest.raises(palm.PalmError, match=message):
        export_model(model, out, format=format, heads=[head], allow_plugins=True)
    assert capfd.readouterr() == ("", "")
    assert list(tmp_path.iterdir()) == [out]
    assert "stars" in palm.load(out).predict(["eat"])[0]

import shutil
import sys
from importlib.util import find_spec

import pytest

import palm
from palm.export.bundle import export_model
from tests import tiny
from tests.export.bundles import close_to, save_scrambled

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


class Rare(palm.Classify):
    def forward(self, inputs):
        return {"logits": self.output(paddle.sin(inputs["pooled"]))}


class Exotic(palm.Classify):
    def forward(self, inputs):
        return {"logits": self.output(paddle.i0(inputs["pooled"]))}
"""
needs_paddle2onnx = pytest.mark.skipif(not find_spec("paddle2onnx"), reason="needs paddle2onnx")
TEXTS = ["fly in new york good", "eat", "sleep in [MASK] now please"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    job, file = tiny.job(folder, steps=0), folder / "layers.py"
    file.write_text(LAYERS)
    job["backbone"] = {"type": f"{file}:Bag", "tokenizer": job["backbone"]["tokenizer"]}
    job["tasks"]["reviews"]["heads"] = {
        name: {"type": f"{file}:{name}", "label": "mood"}
        for name in ("Squared", "Noisy", "Eager", "Rare", "Exotic")
    }
    job["tasks"]["masks"] = {**job["tasks"]["reviews"], "heads": {"fill": {"type": "mlm"}}}
    return save_scrambled(job, folder / "scrambled")


@pytest.mark.parametrize("format", ["paddle", "onnx"])
def test_a_bundle_needs_no_code_of_a_plugin_head_or_backbone(model, tmp_path, format, monkeypatch):
    monkeypatch.setitem(sys.modules, "paddle2onnx", None)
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
        pytest.param(
            "Exotic",
            "onnx",
            "Head 'Exotic' cannot be converted to ONNX.*unsupported.*i0",
            marks=needs_paddle2onnx,
        ),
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


@needs_paddle2onnx
def test_paddle2onnx_converts_what_palm_does_not(model, tmp_path):
    export_model(model, tmp_path / "out", format="onnx", heads=["Rare"], allow_plugins=True)
    wanted = [{"Rare": one["Rare"]} for one in palm.load(model, allow_plugins=True).predict(TEXTS)]
    assert palm.load(tmp_path / "out").predict(TEXTS) == close_to(wanted)


def job_with(head, folder, **keys):
    job, file = tiny.job(folder, steps=2), folder / "layers.py"
    file.write_text(LAYERS)
    job["tasks"]["reviews"]["heads"]["mood"]["type"] = f"{file}:{head}"
    return job | keys


@pytest.mark.parametrize(
    ("head", "format", "message"),
    [("Rare", "onnx", "'sin' .* only paddle2onnx"), ("Eager", "paddle", "cannot be traced")],
)
def test_a_job_that_cannot_export_does_not_train(tmp_path, monkeypatch, head, format, message):
    monkeypatch.setitem(sys.modules, "paddle2onnx", None)
    with pytest.raises(palm.PalmError, match=message):
        palm.train(job_with(head, tmp_path, export={"format": format}))
    assert not (tmp_path / "run").exists()


def test_the_rehearsal_changes_no_weight_and_int8_needs_no_paddle2onnx(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "paddle2onnx", None)
    palm.train(job_with("Squared", tmp_path / "a"))
    palm.train(job_with("Squared", tmp_path / "b", export={"format": "onnx", "int8": True}))
    plain, after_dry_run = (tmp_path / name / "run/model/model.safetensors" for name in "ab")
    assert plain.read_bytes() == after_dry_run.read_bytes()
    assert "mood" in palm.load(tmp_path / "b/run/bundle").predict(["eat"])[0]

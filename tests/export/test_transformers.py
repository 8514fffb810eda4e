"""What needs neither library. `tests/parity/test_export.py` loads the folders there."""

import json
import sys

import pytest
import tokenizers

import palm
from palm.inference.manifest import Manifest
from tests import structures, tiny
from tests.export.bundles import close_to, save_scrambled
from tests.readers.tiny import WRITERS

TEXTS = ["fly in new york good", "please eat in rome"]
PLUGINS = """
import palm

class Halved(palm.Classify):
    def loss(self, outputs, labels):
        total, count = super().loss(outputs, labels)
        return palm.Loss(total / 2, count)

class Doubled(palm.Classify):
    def forward(self, inputs):
        return {"logits": 2 * super().forward(inputs)["logits"]}
"""


def export(model, out, **options):
    return palm.export_model(model, out, format="transformers", **options)


def one_head(folder, head, **reader):
    job = tiny.job(folder, steps=0)
    train = str(tiny.write_rows(folder / "rows.jsonl", structures.rows(12)))
    task = {"train": train, "reader": {"text": "text", **reader}, "heads": {"only": head}}
    return job | {"tasks": {"task": task}}


def test_a_folder_each_without_torch(trained, tmp_path, monkeypatch):
    for name in ("torch", "transformers", "sentence_transformers"):
        monkeypatch.setitem(sys.modules, name, None)
    status, stdout, _ = tiny.cli("export", trained, tmp_path, "--format", "transformers", "--json")
    assert status == 0
    assert json.loads(stdout)["folders"] == {
        "intent": {"folder": "intent", "loader": "SentenceTransformer"},
        "slots": {"folder": "slots", "loader": "AutoModelForTokenClassification"},
        "mood": {"folder": "mood", "loader": "SentenceTransformer"},
    }
    card = (tmp_path / "slots/README.md").read_text("utf-8")
    assert "640 train" in card and "scheme (bio)" in card and "mood" not in card


@pytest.mark.parametrize("head", ["intent", "slots"])
def test_palm_reads_back_the_model_that_it_wrote(tmp_path, head):
    job = tiny.job(tmp_path, steps=0)
    job["backbone"]["pooling"] = "pooler"
    job["tasks"]["travel"]["private_layers"] = 1
    model, out = save_scrambled(job, tmp_path / "model"), str(tmp_path / "out")
    export(model, out, heads=[head])
    del job["tasks"]["reviews"]
    task = job["tasks"]["travel"]
    task["heads"] = {head: task["heads"][head] | {"init_from": out}}
    job["backbone"], job["trainer"]["calibrate"] = {"pretrained": out}, False
    palm.train(job, overwrite=True)
    before, after = ([a[head] for a in palm.load(m).predict(TEXTS)] for m in (model, job["output"]))
    assert after == close_to(before)


@pytest.mark.parametrize(
    ("head", "reader", "advice"),
    [
        ({"type": "tag", "label": "slots", "crf": True}, {}, "crf: false"),
        ({"type": "extract", "label": "spans"}, {}, "type: tag"),
        ({"type": "tag", "label": "spans", "unit": "characters"}, {}, "unit: words"),
        (
            {"type": "match", "label": "mood", "likeness": True},
            {"text_pair": "intent"},
            "likeness: false",
        ),
        ({"type": "classify", "label": "mood", "activation": "gelu_tanh"}, {}, "activation: gelu"),
        ({"type": "mlm", "activation": "relu"}, {}, "activation: gelu"),
    ],
)
def test_a_refusal_names_the_setting_that_works(tmp_path, head, reader, advice):
    job = one_head(tmp_path, head, **reader)
    palm.train(job)
    with pytest.raises(palm.PalmError, match=f"only: .*`{advice}`"):
        export(job["output"], tmp_path / "out")
    assert not (tmp_path / "out").exists()
    palm.train(job, "tasks.task.heads.only." + advice.replace(": ", "="), overwrite=True)
    assert export(job["output"], tmp_path / "out")["folders"]["only"]["folder"] == "."


@pytest.mark.parametrize("kind", WRITERS)
def test_a_sentence_head_beside_a_tagger_gets_the_tokens_of_its_words(tmp_path, kind):
    job = tiny.job(tmp_path, steps=0)
    (folder := tmp_path / "tokenizer").mkdir()
    WRITERS[kind](folder)
    tokenizer = palm.Tokenizer.load(folder)
    if kind == "byte-bpe":
        tokenizer.backend.add_tokens(["  "])  # As ModernBERT's has.
    tokenizer.save(folder)
    job["backbone"]["tokenizer"] = str(folder)
    palm.train(job)
    export(job["output"], tmp_path / "out", heads=["intent"])
    written = tokenizers.Tokenizer.from_file(str(tmp_path / "out/tokenizer.json"))
    reader = Manifest.open(job["output"]).codecs()["travel"].reader
    for text in ["", " a  cat ", "(New-York), U.S.?!", "cat，dog 北京。x", "a...\t$5 'on'"]:
        [example] = reader.encode([palm.Row({"text": text}, palm.Source("rows"), 1)])
        assert written.encode(text).ids == example.windows[0].ids, text


def test_a_tokenizer_that_would_give_other_tokens_is_refused(tmp_path):
    job = tiny.job(tmp_path, steps=0)
    tokenizer = palm.Tokenizer.load(tmp_path / "vocab.txt")
    tokenizer.backend.add_tokens(["  "])  # BERT's rules put spaces around Chinese characters.
    tokenizer.save(tmp_path / "odd")
    job["backbone"]["tokenizer"] = str(tmp_path / "odd")
    palm.train(job)
    with pytest.raises(palm.PalmError, match=r"(?s)intent: .*a task of its own.*slots,mood$"):
        export(job["output"], tmp_path / "out")


def test_all_refusals_come_at_once_with_the_heads_that_remain(tmp_path):
    job = structures.job(tmp_path, steps=0)
    palm.train(job)
    with pytest.raises(palm.PalmError, match=r"(?s)facts: .*tree: .*onnx.*pass --heads slots$"):
        export(job["output"], tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_plugin_goes_out_only_if_it_answers_as_palms_class_does(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGINS)
    job = one_head(tmp_path, {})
    job["tasks"]["task"]["heads"] = {
        name: {"type": f"{tmp_path}/mine.py:{name}", "label": "mood"}
        for name in ("Halved", "Doubled")
    }
    palm.train(job)
    with pytest.raises(palm.PalmError, match=r"(?s)Doubled has its own `forward`.*--heads Halved$"):
        export(job["output"], tmp_path / "out", allow_plugins=True)


def test_only_an_untouched_export_is_replaced(trained, tmp_path):
    out = tmp_path / "out"
    export(trained, out)
    (out / "LICENSE").write_text("mine")
    export(trained, out, heads=["slots"])
    assert (out / "LICENSE").read_text() == "mine"
    assert not [path for path in out.iterdir() if path.is_dir()]
    (out / "model.safetensors").write_text("trained further")
    with pytest.raises(palm.PalmError, match=r"model\.safetensors has changed"):
        export(trained, out)
    for other in (tmp_path, out / "LICENSE"):
        with pytest.raises(palm.PalmError, match="is not an export for transformers"):
            export(trained, other)
    with pytest.raises(palm.PalmError, match="overlaps the model"):
        export(trained, trained / "model/out")


def test_what_makes_no_sense_is_refused(trained, tmp_path):
    with pytest.raises(palm.PalmError, match="int8 needs the ONNX format"):
        export(trained, tmp_path / "out", int8=True)
    with pytest.raises(palm.PalmError, match="Drop --dev"):
        export(trained, tmp_path / "out", dev={None: trained.parent / "dev.jsonl"})
    job = one_head(tmp_path, {})
    job["tasks"]["task"]["heads"] = {n: {"type": "classify", "label": "mood"} for n in ("/a", "b")}
    palm.train(job)
    with pytest.raises(palm.PalmError, match="'/a' cannot name a folder"):
        export(job["output"], tmp_path / "out")
    assert export(job["output"], tmp_path / "out", heads=["/a"])["heads"] == ["/a"]

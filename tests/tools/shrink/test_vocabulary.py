"""Without the words of other scripts, text in the kept ones is answered exactly as before."""

import json

import numpy as np
import pytest
import tokenizers
from safetensors.numpy import load_file

import palm
from tests import tiny
from tests.export import bundles
from tests.readers import tiny as texts

FOREIGN = ["москва", "поезд", "καλημέρα", "北京"]
UNSEEN = ["Café quiz! (jive) 42", "playing with Cats", "New-York's mat"]


def word_pieces(folder):
    """The special tokens come last, so that their ids change."""
    specials, words = tiny.VOCABULARY[:5], {*tiny.VOCABULARY[5:], *texts.VOCABULARY[5:]}
    (folder / "vocab.txt").write_text("\n".join([*FOREIGN, *sorted(words), *specials]), "utf-8")


@pytest.fixture(params=["wordpiece", "byte-bpe", "sentencepiece"])
def run(request, tmp_path, monkeypatch):
    monkeypatch.setattr(texts, "WORDS", [*texts.WORDS, *FOREIGN * 3, *tiny.VOCABULARY[7:]])
    (folder := tmp_path / "tokenizer").mkdir()
    (texts.WRITERS | {"wordpiece": word_pieces})[request.param](folder)
    job = tiny.job(tmp_path, steps=6)
    reader = palm.Reader(palm.Tokenizer.load(folder))
    offset = 0 if request.param == "wordpiece" else 2
    encoder = tiny.backbone(vocab_size=reader.tokenizer.vocab_size, position_offset=offset)
    task = palm.Task("any", reader, {"mood": palm.Classify("mood")}, train=tiny.rows(9))
    palm.Trainer(encoder, task, steps=0).save(tmp_path / "encoder")
    job["backbone"] = str(tmp_path / "encoder")
    reviews = job["tasks"]["reviews"]
    reviews["reader"]["text_pair"] = "language"
    reviews["heads"]["mood"]["likeness"] = True
    job["tasks"]["masks"] = {
        "train": reviews["train"],
        "auxiliary": True,
        "heads": {"fill": {"type": "mlm"}},
    }
    palm.train(job)
    return tmp_path / "run"


def test_answers_in_the_kept_scripts_are_equal(run, tmp_path):
    outcome = tiny.cli("shrink", run, tmp_path / "out", "--vocabulary-only", "--json")
    assert outcome.status == 0, outcome.stderr
    before, after = json.loads(outcome.stdout)["tried"]
    assert after["bytes"] <= before["bytes"] - 4 * 33 * len(FOREIGN)
    assert after["scores"] == before["scores"]
    sentences = [*UNSEEN, *(row["text"] for row in tiny.rows(10, seed=9))]
    rows = [*sentences, *({"text": text, "text_pair": "a good trip"} for text in sentences)]
    assert palm.load(tmp_path / "out").predict(rows) == palm.load(run).predict(rows)
    assert palm.load(tmp_path / "out").predict(FOREIGN) != palm.load(run).predict(FOREIGN)
    whole, trimmed = (
        tokenizers.Tokenizer.from_file(str(model / "tokenizer.json"))
        for model in (run / "model", tmp_path / "out")
    )
    assert [trimmed.encode(text).tokens for text in UNSEEN] == [
        whole.encode(text).tokens for text in UNSEEN
    ]
    card = (tmp_path / "out/README.md").read_text()
    assert "these scripts only: " in card
    assert "flatters" not in card
    assert "and the same speed" in outcome.stderr


@pytest.mark.parametrize("run", ["wordpiece"], indirect=True)
def test_a_script_of_the_unlabelled_text_stays_and_layers_go_too(run, tmp_path):
    (more := tmp_path / "more.txt").write_text("fly in москва\n", "utf-8")
    flags = ["--vocabulary", f"--unlabelled=travel={more}", "--max-drop=100", "--epochs=0.2"]
    assert tiny.cli("shrink", run, tmp_path / "out", *flags).status == 0
    manifest = json.loads((tmp_path / "out/palm.json").read_text())
    assert manifest["provenance"]["shrunk"]["scripts"] == ["Cyrillic", "Latin"]
    assert manifest["backbone"]["options"]["layers"] == 1
    words = palm.Tokenizer.load(tmp_path / "out").backend.get_vocab()
    assert [word for word in FOREIGN if word in words] == ["москва", "поезд"]


@pytest.mark.parametrize("run", ["wordpiece"], indirect=True)
def test_new_layers_still_start_from_the_pretrained_ones(run, tmp_path):
    def from_the_hub(manifest):
        manifest["provenance"]["base"] = str(tmp_path / "encoder")

    assert tiny.cli("shrink", run, tmp_path / "out", "--vocabulary-only").status == 0
    small = bundles.altered(tmp_path / "out", tmp_path / "small", from_the_hub)
    task = {"train": tmp_path / "train.jsonl", "private_layers": 2}
    task["heads"] = {"stars": {"type": "regress", "label": "stars"}}
    job = {"extend": small, "output": tmp_path / "more", "tasks": {"new": task}}
    palm.train(job, "trainer.steps=0")
    weights = load_file(tmp_path / "more/model/model.safetensors")
    for name, source in {
        "layers.1.qkv.weight": tmp_path / "encoder",
        "embeddings.words": small,
    }.items():
        expected = tiny.weights(palm.load_backbone(source))[name]
        np.testing.assert_equal(weights[f"private.new.{name}"], expected)


def test_with_no_other_script_there_is_nothing_to_remove(trained, tmp_path):
    outcome = tiny.cli("shrink", trained, tmp_path / "out", "--vocabulary-only")
    assert outcome.status == 1
    assert "nothing to remove" in outcome.stderr

"""Every example script runs, and learns its task."""

import json
import runpy
import shutil

import numpy as np
import pytest

from tests.compat import old


@pytest.fixture
def run(pretrained, tmp_path, monkeypatch):
    def run_script(name, epochs=8, *more):
        options = ["--model", pretrained, "--output", tmp_path, "--rate", 1e-2, "--epochs", epochs]
        monkeypatch.syspath_prepend(old.EXAMPLES)
        monkeypatch.setattr("sys.argv", [name, *map(str, [*options, *more])])
        runpy.run_path(str(old.EXAMPLES / f"{name}.py"))
        return lambda folder: old.lines(tmp_path / folder / "predictions.json")

    return run_script


def test_classification_then_prediction_alone(run):
    rows = run("classification")("intent")
    assert [row["label"] for row in rows] == old.intents()
    assert run("predict_only")("reloaded") == rows


@pytest.mark.parametrize(("script", "task"), [("matching", "match"), ("pairwise_matching", "rank")])
def test_matching(run, script, task, tmp_path):
    # So few rows can only be learned by heart.
    data = shutil.copytree(old.DATA, tmp_path / "data")
    shutil.copy(data / "match.train.tsv", data / "match.test.tsv")
    rows = run(script, 25, "--batch-size", 16, "--data", data)(task)
    scores = np.array([np.ravel(row["probs"])[-1] for row in rows])
    fits = np.array(old.column("match.train.tsv", "label")) == "1"
    assert scores[fits].mean() > scores[~fits].mean() + 0.2


def test_tagging(run):
    assert run("tagging", 12)("slots") == old.slots()


def test_reading_comprehension(run, tmp_path):
    run("reading_comprehension", 15)
    paragraphs = json.loads((old.DATA / "questions.test.json").read_text())["data"][0]["paragraphs"]
    # So small a model finds places and times, but not which of the two was asked for.
    gold = {
        question["id"]: [other["answers"][0]["text"] for other in paragraph["qas"]]
        for paragraph in paragraphs
        for question in paragraph["qas"]
    }
    found = json.loads((tmp_path / "answers" / "predictions.json").read_text())
    assert sum(found[key] in gold[key] for key in gold) >= 10


def test_masked_words(run, pretrained):
    import paddlepalm as palm

    found = [row["word_id"] for row in run("masked_words", 30, "--batch-size", 16)("words")]
    # A training reader with the same seed hides the same words, and tells which they were.
    reader = palm.reader.MaskLMReader(pretrained / "vocab.txt", 64)
    reader.load_data(old.DATA / "intent.test.tsv", 16, 1, shuffle_train=False)
    [batch] = reader._iterator()
    assert (batch["mask_label"] == found).mean() > 0.15  # Guessing gets 0.02.


def test_evaluation_during_training(run, capsys):
    run("evaluation_during_training", 6)
    reports = capsys.readouterr().out.splitlines()
    assert len(reports) == 6
    assert reports[-1] == "step 36: accuracy 1.0000"


def test_multi_task_with_joint_prediction(run):
    read = run("multi_task", 12)
    assert [row["label"] for row in read("joint/intent")] == old.intents()
    assert read("joint/slots") == old.slots()


def test_the_atis_script_numbers_named_labels(run, tmp_path, capsys):
    data = tmp_path / "data"
    data.mkdir()
    for split in ("train", "test"):
        text = (old.DATA / f"intent.{split}.tsv").read_text()
        for number, name in enumerate(("flight", "food", "hotel")):
            text = text.replace(f"\n{number}\t", f"\n{name}\t")
        (data / f"{split}.tsv").write_text(text)
    shutil.copy(data / "test.tsv", data / "dev.tsv")
    with (data / "test.tsv").open("a") as file:
        file.write("unseen\tfly to rome\n")
    run("atis_intent", 8, "--data", data)
    assert capsys.readouterr().out.endswith("dev accuracy: 1.0000\ntest accuracy: 0.9231\n")

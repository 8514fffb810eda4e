import shutil
from pathlib import Path

import numpy as np
import pytest

import palm
from palm.inference.manifest import Manifest
from palm.job.reading import read_job
from palm.job.running import prepare
from tests import tiny

HEADS = {
    "intent": {"type": "classify", "label": "intent"},
    "slots": {"type": "tag", "label": "slots"},
}


def spelling_the_labels(job):
    """Made-up rows hold the labels' names, which must not be the unknown token as `zebra` is."""
    with Path(job["backbone"]["tokenizer"]).open("a") as file:
        file.write("flight\nfood\nhotel\ncity\nb\no\n-\n")
    return job


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("earlier")
    tiny.write_rows(folder / "train.jsonl", tiny.rows(640, seed=0))
    job = spelling_the_labels(tiny.job(folder, epochs=2, batch_size=16, learning_rate=5e-3))
    job["backbone"] |= {"dropout": 0.0}
    del job["tasks"]["reviews"]
    palm.train(job)
    return folder / "run"


def gaining(folder, trained, heads, **trainer):
    """The new rows have only the new labels: the intent `journey` and the entity `noun`."""
    rows = []
    for row in tiny.rows(60, seed=5):
        words = [*row["tokens"][-3:], "zebra", "zebra"]
        rows.append({"tokens": words, "intent": "journey", "slots": ["O"] * 3 + ["B-noun"] * 2})
    task = {
        "train": tiny.write_rows(folder / "new.jsonl", rows),
        "heads": {head: HEADS[head] for head in heads},
    }
    return {
        "start_from": {"model": trained, "heads": heads, "replay": False},
        "output": folder / "run",
        "tasks": {"travel": task},
        "trainer": trainer,
    }


def output_of(run, head):
    model = palm.load(run)
    layer = model.runtime.__self__.heads[head]
    return dict(zip(layer.target.labels, layer.output.weight.numpy().T, strict=True))


@pytest.mark.parametrize("labels", [None, ["journey", "hotel", "food", "flight"]])
def test_old_labels_keep_their_weights_by_name(trained, tmp_path, labels, caplog):
    job = gaining(tmp_path, trained, ["intent"], steps=0)
    job["tasks"]["travel"]["heads"]["intent"] = HEADS["intent"] | {"labels": labels}
    palm.train(job)
    old, new = output_of(trained, "intent"), output_of(tmp_path / "run", "intent")
    assert list(new) == (labels or [*old, "journey"])
    for label in old:
        np.testing.assert_array_equal(new[label], old[label])
    assert "gains the labels ['journey']" in caplog.text


@pytest.mark.parametrize(("head", "metric"), [("intent", "accuracy"), ("slots", "f1")])
def test_the_new_label_is_learned_and_the_old_ones_are_not_forgotten(
    trained, tmp_path, head, metric
):
    palm.train(gaining(tmp_path, trained, [head], learning_rate=1e-3, head_learning_rate=1e-2))
    model = palm.load(tmp_path / "run")
    assert model.evaluate(tiny.rows(100, seed=8))[head][metric] > 0.97
    answer = model.predict(["oslo good zebra zebra"])[0][head]
    assert answer["label"] == "journey" if head == "intent" else answer["tags"][-1] == "B-noun"


def test_a_python_head_gains_labels_too(trained, tmp_path):
    gaining(tmp_path, trained, [])
    task = tiny.task(tmp_path, heads={"slots": palm.Tag("slots")}, train="new.jsonl")
    palm.Trainer(palm.load_backbone(trained), task, steps=0).start_from(trained, ["slots"])
    assert task.heads["slots"].target.labels == ["B-city", "I-city", "O", "B-noun"]
    kept = task.heads["slots"].output.weight.numpy()[:, 0]
    np.testing.assert_array_equal(kept, output_of(trained, "slots")["B-city"])


def calibration_of(run):
    return Manifest.open(run).calibration("intent")


@pytest.mark.parametrize("old_labels_in_dev", [False, True])
def test_dev_rows_of_the_new_label_alone_neither_calibrate_nor_choose(
    trained, tmp_path, old_labels_in_dev, caplog
):
    job = gaining(tmp_path, trained, ["intent"], steps=6, eval_every=2)
    job["tasks"]["travel"]["dev"] = (
        tiny.write_rows(tmp_path / "dev.jsonl", tiny.rows(20)) if old_labels_in_dev else 0.2
    )
    palm.train(job)
    assert calibration_of(trained)
    assert (calibration_of(tmp_path / "run") != calibration_of(trained)) == old_labels_in_dev
    assert ("under half of its old labels" not in caplog.text) == old_labels_in_dev


def test_a_head_that_makes_no_update_keeps_its_calibration(trained, tmp_path):
    job = tiny.job(tmp_path, steps=0) | {"start_from": trained}
    del job["backbone"], job["tasks"]["travel"]["dev"]
    palm.train(job)
    assert calibration_of(tmp_path / "run") == calibration_of(trained) != {}


def test_a_multilabel_head_gains_a_label_and_may_still_answer_nothing(tmp_path):

    def job(name, rows, **start):
        task = {"train": tiny.write_rows(tmp_path / f"{name}.jsonl", rows)}
        task["heads"] = {"marks": {"type": "multilabel", "label": "marks"}}
        trainer = {"epochs": 15, "learning_rate": 2e-3, "head_learning_rate": 1e-2}
        return {**start, "output": tmp_path / name, "tasks": {"all": task}, "trainer": trainer}

    def marked(count, seed):
        return [
            {"text": row["text"], "marks": [row["intent"]] * (row["intent"] != "food")}
            for row in tiny.rows(count, seed)
        ]

    palm.train(
        job("v1", marked(100, 0), backbone=spelling_the_labels(tiny.job(tmp_path))["backbone"])
    )
    new = [{"text": f"{row['text']} zebra zebra", "marks": ["zoo"]} for row in marked(60, 1)]
    palm.train(job("v2", new, start_from=tmp_path / "v1"))
    model = palm.load(tmp_path / "v2")
    assert model.evaluate(marked(100, 2))["marks"]["exact_match"] > 0.95
    (answer,) = model.predict(["fly in rome good zebra zebra"])
    assert set(answer["marks"]["labels"]) == {"flight", "zoo"}


def main_stage(job):
    recipe = prepare(read_job(job)).trainer.recipe
    return {one.rows.dataset.name: one.rows for one in recipe.main.feeds["travel"].supervisions}


def test_the_earlier_texts_are_rehearsed_while_their_file_is_unchanged(trained, tmp_path):
    folder = shutil.copytree(trained.parent, tmp_path / "copy")
    written = (folder / "run/job.yaml").read_text().replace(str(trained.parent), str(folder))
    (folder / "run/job.yaml").write_text(written)
    job = gaining(tmp_path, folder / "run", ["intent"])
    job["start_from"]["replay"] = True
    job["tasks"]["travel"]["dev"] = tiny.write_rows(tmp_path / "dev.jsonl", tiny.rows(9, seed=0))
    rows = main_stage(job)
    texts = [" ".join(row["tokens"]) for row in rows["the earlier rows"].read()]
    earlier, dev = ({row["text"] for row in tiny.rows(count, seed=0)} for count in (640, 9))
    assert sorted(texts) == sorted(earlier - dev)
    assert "made-up rows" not in rows
    tiny.write_rows(folder / "train.jsonl", tiny.rows(639, seed=0))
    assert list(main_stage(job))[1:] == ["made-up rows"]


def test_unlabelled_text_of_the_new_class_does_not_teach_it_away(trained, tmp_path):
    job = gaining(tmp_path, trained, ["intent"], learning_rate=1e-3, head_learning_rate=1e-2)
    new = [{"tokens": [*row["tokens"][-3:], "zebra", "zebra"]} for row in tiny.rows(300, seed=6)]
    old = [{"tokens": row["tokens"]} for row in tiny.rows(300, seed=4)]
    job["tasks"]["travel"]["unlabelled"] = tiny.write_rows(tmp_path / "texts.jsonl", old + new)
    palm.train(job)
    model = palm.load(tmp_path / "run")
    assert model.evaluate(tiny.rows(100, seed=8))["intent"]["accuracy"] > 0.97
    assert model.evaluate([row | {"intent": "journey"} for row in new])["intent"]["accuracy"] > 0.97


def test_the_earlier_model_teaches_only_where_it_was_right(trained, tmp_path):
    rows = tiny.rows(12, seed=8)
    for row in rows[:4]:
        row["intent"] = "food" if row["intent"] == "hotel" else "hotel"
    job = gaining(tmp_path, trained, ["intent"])
    tiny.write_rows(tmp_path / "new.jsonl", rows)
    trainer = prepare(read_job(job)).trainer
    repeats = trainer.recipe.main.feeds["travel"].supervisions[0].repeats
    batches = trainer.batches(trainer.tasks["travel"], np.arange(12) * repeats, 0)
    shares = np.concatenate([batch.labels["intent"]["teacher_share"] for batch in batches])
    assert shares.tolist() == [0] * 4 + [0.5] * 8


@pytest.mark.parametrize(("count", "temperature"), [(640, 4), (1930, 1)])
def test_with_all_the_data_its_labels_are_softened_and_corrected(
    trained, tmp_path, count, temperature
):
    rows = tiny.rows(count, seed=8)
    rows[0]["intent"] = "food" if rows[0]["intent"] == "hotel" else "hotel"
    job = gaining(tmp_path, trained, ["intent"])
    tiny.write_rows(tmp_path / "new.jsonl", rows)
    trainer = prepare(read_job(job)).trainer
    labels = trainer.batches(trainer.tasks["travel"], np.arange(4), 0)[0].labels["intent"]
    tops = [answer["intent"]["top"] for answer in palm.load(trained).predict(rows[:4], top_k=3)]
    power = calibration_of(trained)["temperature"] / temperature
    softened = np.array([[one["score"] for one in top] for top in tops]) ** power
    ranked = np.sort(labels["teacher"])[:, ::-1]
    np.testing.assert_allclose(ranked, softened / softened.sum(axis=1, keepdims=True), atol=1e-3)
    is_right = labels["teacher"].argmax(axis=1) == labels["labels"]
    assert is_right.tolist() == (labels["teacher_share"] > 0).tolist() == [temperature > 1, 1, 1, 1]

import numpy as np
import pytest

import palm
from tests import tiny

HEADS = {
    "intent": {"type": "classify", "label": "intent"},
    "slots": {"type": "tag", "label": "slots"},
}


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
        "start_from": trained,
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
    trained, tmp_path, head, metric, monkeypatch
):
    # In this tiny vocabulary the labels' names would be the same unknown token as `zebra`.
    monkeypatch.setattr("palm.training.methods.reminding.as_words", lambda _: "")
    palm.train(gaining(tmp_path, trained, [head], learning_rate=1e-3, head_learning_rate=1e-2))
    model = palm.load(tmp_path / "run")
    assert model.evaluate(tiny.rows(100, seed=8))[head][metric] > 0.97
    answer = model.predict(["oslo good zebra zebra"])[0][head]
    assert answer["label"] == "journey" if head == "intent" else answer["tags"][-1] == "B-noun"


def test_a_python_head_gains_labels_too(trained, tmp_path):
    gaining(tmp_path, trained, [])
    task = tiny.task(tmp_path, heads={"slots": palm.Tag("slots")}, train="new.jsonl")
    palm.Trainer(tiny.backbone(), task, steps=0).start_from(trained)
    assert task.heads["slots"].target.labels == ["B-city", "I-city", "O", "B-noun"]
    kept = task.heads["slots"].output.weight.numpy()[:, 0]
    np.testing.assert_array_equal(kept, output_of(trained, "slots")["B-city"])

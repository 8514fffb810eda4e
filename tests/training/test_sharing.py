import pytest

import palm
from tests import tiny
from tests.training.rig import moved, record


def tasks(folder, label="intent"):
    owner = palm.Classify("intent")
    second = tiny.task(folder, "more", {"again": palm.Shared(owner, label)}, "moods.jsonl")
    return [second, tiny.task(folder, heads={"intent": owner})]


def test_both_tasks_train_one_set_of_parameters(tmp_path):
    run = record(tasks(tmp_path), steps=6)
    assert {update.task for update in run.updates} == {"more", "travel"}
    for before, after in zip(run.weights, run.weights[1:], strict=False):
        assert {n.split(".")[1] for n in moved(before, after) if n.startswith("heads")} == {
            "intent"
        }


def test_they_are_still_one_after_save_and_load(tmp_path):
    job = tiny.job(tmp_path)
    job["tasks"]["reviews"]["heads"] = {"again": {"type": "classify", "share": "intent"}}
    palm.train(job)
    predictor = palm.load(tmp_path / "run")
    model = predictor.runtime.__self__
    assert model.heads["again"].owner is model.heads["intent"]
    assert not any("again" in name for name in tiny.weights(model))
    [answer] = predictor.predict(["fly in rome good"])
    assert answer["again"] == answer["intent"]


def test_other_labels_are_refused_naming_both_heads(tmp_path):
    with pytest.raises(palm.PalmError, match=r"'again' shares the labels of head 'intent'.*line 1"):
        record(tasks(tmp_path, "mood"))


def test_other_optimizer_settings_are_refused_naming_both_heads(tmp_path):
    groups = [{"match": f"heads.{h}", "learning_rate": r} for h, r in [("intent", 1), ("again", 2)]]
    with pytest.raises(palm.PalmError, match=r"heads\.again\.\S+ is heads\.intent\."):
        record(tasks(tmp_path), groups=groups)


def test_nothing_is_shared_by_accident(tmp_path):
    head = palm.Classify("intent")
    with pytest.raises(palm.PalmError, match="are one object"):
        record(tiny.task(tmp_path, heads={"a": head, "b": head}))

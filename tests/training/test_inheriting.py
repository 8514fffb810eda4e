import pytest

import palm
from tests import tiny
from tests.training.rig import moved

PAIRS = [{"text": "fly to rome " * 60, "second": mood} for mood in ("good", "awful")]


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    folder = tmp_path_factory.mktemp("earlier")
    for name, shift in (("old", 0), ("new", 40)):
        rows = [
            {"text": r["text"], "second": r["tokens"][-1], "stars": r["stars"] + shift}
            for r in tiny.rows(24)
        ]
        tiny.write_rows(folder / f"{name}.jsonl", rows)
    job = tiny.job(folder, steps=4)
    reader, heads = (
        {"text_pair": "second", "max_length": 300},
        {"stars": {"type": "regress", "label": "stars"}},
    )
    job["tasks"] = {"pairs": {"train": folder / "old.jsonl", "reader": reader, "heads": heads}}
    palm.train(job)
    return folder


def again(earlier, output, **reader):
    heads = {"stars": {"type": "regress", "label": "stars"}}
    task = {"train": earlier / "new.jsonl", "reader": reader, "heads": heads}
    palm.train(
        {
            "start_from": earlier / "run",
            "output": output,
            "tasks": {"t": task},
            "trainer": {"steps": 0},
        }
    )
    return palm.load(output)


def test_a_kept_head_answers_as_before_in_a_job(earlier, tmp_path):
    assert again(earlier, tmp_path).predict(PAIRS) == palm.load(earlier / "run").predict(PAIRS)


def test_a_kept_head_answers_as_before_in_python(earlier, tmp_path):
    reader = palm.Reader(palm.Tokenizer.load(earlier / "run"))
    task = palm.Task("t", reader, {"stars": palm.Regress("stars")}, train=earlier / "new.jsonl")
    trainer = palm.Trainer(tiny.backbone(), task, steps=0)
    trainer.start_from(earlier / "run")
    trainer.fit(tmp_path)
    assert palm.load(tmp_path).predict(PAIRS) == palm.load(earlier / "run").predict(PAIRS)


def test_a_key_that_the_job_writes_wins(earlier, tmp_path):
    reader = again(earlier, tmp_path, text_pair=None, max_length=20).codecs["t"].reader
    assert (reader.text_pair, reader.max_length) == (None, 20)


def test_a_kept_head_has_its_old_shape_in_python_as_in_a_job(tmp_path):
    palm.train(tiny.job(tmp_path, steps=3), "tasks.travel.heads.intent.activation=tanh")
    head = palm.Classify("intent")
    trainer = palm.Trainer(tiny.backbone(), tiny.task(tmp_path, heads={"intent": head}), steps=0)
    assert trainer.start_from(tmp_path / "run").random == []
    assert head.activation == "tanh"
    trainer.fit(tmp_path / "next")
    texts = [row["text"] for row in tiny.rows(8)]
    before, after = (palm.load(tmp_path / run).predict(texts) for run in ("run", "next"))
    assert [answer["intent"] for answer in after] == [answer["intent"] for answer in before]


def test_a_head_that_is_frozen_by_hand_stays_so_through_start_from(trained, tmp_path):
    trainer = palm.Trainer(tiny.backbone(), tiny.task(tmp_path), steps=2)
    for parameter in trainer.model.heads["intent"].parameters():
        parameter.stop_gradient = True
    trainer.start_from(trained)
    before = tiny.weights(trainer.model.heads)
    list(trainer.updates())
    assert {name.split(".")[0] for name in moved(before, tiny.weights(trainer.model.heads))} == {
        "slots"
    }

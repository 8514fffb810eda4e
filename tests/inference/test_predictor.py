import json

import numpy as np
import pytest

import palm
from tests import tiny


@pytest.fixture
def predictor(trained):
    return palm.load(trained)


def rounded(answers):
    return json.loads(
        json.dumps(answers), parse_float=lambda text: pytest.approx(float(text), abs=1e-5)
    )


def test_answers_have_the_documented_form(predictor):
    [answer] = predictor.predict(["fly in  New York great"])
    assert (answer["intent"]["label"], answer["mood"]["label"]) == ("flight", "positive")
    assert answer["slots"]["tokens"] == ["fly", "in", "New", "York", "great"]
    assert answer["slots"]["tags"] == ["O", "O", "B-city", "I-city", "O"]
    [span] = answer["slots"]["spans"]
    assert {"label": "city", "start": 8, "end": 16, "text": "New York"}.items() <= span.items()


def test_a_rows_prediction_does_not_depend_on_its_batch(predictor):
    texts = [row["text"] for row in tiny.rows(40, seed=9)] + ["", "oslo " * 300]
    assert predictor.predict(texts) == rounded([predictor.predict([text])[0] for text in texts])


def test_every_word_gets_one_tag(predictor):
    words = ["fly", "\u200b", *["in", "rome"] * 200]
    [answer] = predictor.predict([{"tokens": words}])
    assert answer["slots"]["tokens"] == words
    assert len(answer["slots"]["tags"]) == len(words)


def test_heads_of_separate_tasks_share_one_pass(predictor):
    run, calls = predictor.runtime, []
    predictor.runtime = lambda inputs, heads: calls.append(heads) or run(inputs, heads)
    predictor.predict(["fly in rome good", "eat in oslo bad"])
    assert calls == [("intent", "slots", "mood")]


def test_only_heads_whose_inputs_are_present_answer(predictor):
    assert predictor.predict([{"tokens": ["eat"]}])[0].keys() == {"intent", "slots"}
    assert predictor.predict(["eat"], "reviews")[0].keys() == {"mood"}
    with pytest.raises(
        palm.PalmError, match="row 2: no task can read this row.*'travel' reads 'tokens'"
    ):
        predictor.predict(["eat", {"body": "eat", "title": "x"}])
    with pytest.raises(palm.PalmError, match="Did you mean 'reviews'"):
        predictor.predict(["eat"], "review")


def test_an_auxiliary_head_answers_only_when_asked(tmp_path):
    job = tiny.job(tmp_path, steps=0)
    job["tasks"]["reviews"]["auxiliary"] = True
    palm.train(job)
    predictor = palm.load(tmp_path / "run")
    assert predictor.predict(["eat"])[0].keys() == {"intent", "slots"}
    assert predictor.predict(["eat"], "reviews")[0].keys() == {"mood"}


def test_a_saved_model_scores_what_its_run_reported(predictor, trained):
    results = json.loads((trained / "results.json").read_text())
    assert predictor.evaluate(trained.parent / "dev.jsonl") == rounded(results["dev"])


def test_a_file_with_no_labels_cannot_be_scored(predictor):
    with pytest.raises(palm.PalmError, match="no head has labels.*'intent'.*columns are: text"):
        predictor.evaluate([{"text": "eat"}])


def test_every_named_task_answers(predictor, trained):
    both = ("--task", "travel", "--task", "reviews")
    printed = tiny.cli("predict", trained, "--text", "eat", *both).stdout
    assert json.loads(printed).keys() == {"intent", "slots", "mood"}
    printed = tiny.cli("evaluate", trained, trained.parent / "dev.jsonl", "--json", *both).stdout
    assert json.loads(printed).keys() == {"intent", "slots", "mood"}
    with pytest.raises(palm.PalmError, match="not every named task.*'reviews' reads 'text'"):
        predictor.predict([{"tokens": ["eat"]}], ["travel", "reviews"])
    with pytest.raises(palm.PalmError, match="list of tasks is empty"):
        predictor.predict(["eat"], [])


def test_a_named_task_with_no_labels_is_reported(predictor, caplog):
    rows = [{"text": "eat", "mood": "positive"}]
    assert predictor.evaluate(rows, ["travel", "reviews"]).keys() == {"mood"}
    assert "Task 'travel' cannot be scored" in caplog.text


def test_a_row_is_counted_once_however_many_tasks_read_it(predictor, caplog):
    rows = [{"text": text, "intent": "food", "mood": "positive"} for text in ("", "eat", "")]
    predictor.predict(rows)
    predictor.evaluate(rows)
    assert caplog.messages == ["input: rows with an empty 'text': 2 (first at row 1)"] * 2


def test_top_k_adds_the_best_labels(predictor, trained, tmp_path):
    [plain], [answer] = (predictor.predict(["fly in rome"], top_k=k) for k in (None, 2))
    best, second = answer["intent"].pop("top")
    assert best == {key: plain["intent"][key] for key in ("label", "score")}
    assert second["score"] < best["score"]
    assert (answer["intent"], answer["slots"]) == (plain["intent"], plain["slots"])
    (tmp_path / "in.txt").write_text("fly in rome\n")
    printed = tiny.cli("predict", trained, tmp_path / "in.txt", "--top-k", 9).stdout
    assert sum(one["score"] for one in json.loads(printed)["intent"]["top"]) == pytest.approx(1)
    with pytest.raises(palm.PalmError, match="from 1 up"):
        predictor.predict(["fly"], top_k=0)
    del predictor.codecs["travel"].targets["intent"]
    with pytest.raises(palm.PalmError, match=r"no head that answers this row \(slots\) ranks"):
        predictor.predict(["fly"], "travel", top_k=2)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_an_output_that_is_not_finite_is_an_error(predictor, value):
    predictor.runtime = lambda inputs, heads: {"mood": {"logits": np.full((1, 2), value)}}
    for call in (predictor.predict, predictor.evaluate):
        with pytest.raises(palm.PalmError, match=f"row 1: the head 'mood' gives {value}"):
            call([{"text": "eat", "mood": "positive"}], "reviews")


def test_long_rows_are_read_a_few_at_a_time(predictor):
    taken, run, seen = [], predictor.runtime, []
    predictor.runtime = lambda inputs, heads: seen.append(len(taken)) or run(inputs, heads)
    for call in (predictor.predict, predictor.evaluate):
        taken.clear(), seen.clear()
        row = {"text": "oslo " * 20_000, "mood": "positive"}
        call((taken.append(1) or row for _ in range(30)), "reviews")
        assert seen[0] < 10 < len(taken)


def test_a_device_is_used_or_refused(trained, monkeypatch):
    from palm import runtime

    for command in (["predict", "--text", "x"], ["evaluate", "-"], ["serve", "--port", 0]):
        outcome = tiny.cli(command[0], trained, *command[1:], "--device", "gpu:99")
        assert (outcome.status, "'gpu:99' is not there" in outcome.stderr) == (2, True)
    with pytest.raises(palm.PalmError, match="The device 0 is unknown"):
        palm.load(trained, device=0)
    asked, set_device = [], runtime.set_device
    monkeypatch.setattr(runtime, "set_device", lambda name: asked.append(name) or set_device(name))
    assert palm.load(trained, device="cpu").predict(["eat in oslo"])[0]["intent"]["label"] == "food"
    assert asked == ["cpu", "cpu"]


def test_an_onnx_bundle_refuses_a_gpu(trained, tmp_path):
    palm.export_model(trained, tmp_path / "bundle", format="onnx")
    assert palm.load(tmp_path / "bundle", device="cpu").predict(["eat"])
    with pytest.raises(palm.PalmError, match="runs on the CPU and not on 'gpu'"):
        palm.load(tmp_path / "bundle", device="gpu")

"""Python gives what the command line gives."""

import json

import pandas as pd
import pytest

import palm
from tests import tiny


@pytest.fixture(scope="module")
def model(trained):
    return palm.load(trained)


@pytest.fixture
def frame():
    rows = pd.DataFrame(tiny.rows(4, seed=1), index=[7, 3, 3, "x"])
    return rows[["text", "intent"]].rename(columns={"text": "body"})


def test_a_frame_has_the_columns_of_csv_output_on_the_inputs_index(model, trained, frame, tmp_path):
    frame.to_csv(tmp_path / "in.csv", index=False)
    tiny.cli(
        "predict", trained, tmp_path / "in.csv", "--reader", "text=body", "-o", tmp_path / "out.csv"
    )
    written, answers = pd.read_csv(tmp_path / "out.csv"), model.predict_frame(frame, text="body")
    assert list(answers) == list(written) and answers.index.equals(frame.index)
    assert answers.intent.tolist() == frame.intent.tolist()
    assert answers["mood.score"].tolist() == pytest.approx(written["mood.score"].tolist())
    assert answers["slots.spans"].tolist() == [json.loads(cell) for cell in written["slots.spans"]]
    assert model.predict_frame(frame.body).equals(answers)
    assert model.predict_frame(list(frame.body)).equals(answers.reset_index(drop=True))
    assert model.predict_frame(frame[:0], text="body").empty


@pytest.mark.parametrize(
    "labels", [[0, 1, 2], [0.5, 1, 1.5], [True, False, False], ["01", "2", "3"], ["1", "2", "x"]]
)
def test_labels_come_back_in_the_type_of_the_training_column(trained, frame, tmp_path, labels):
    names = dict(zip(tiny.VERBS.values(), labels, strict=True))
    heads = {"intent": {"type": "classify", "rename": names}}
    palm.train({"extend": trained, "output": tmp_path, "tasks": {"travel": {"heads": heads}}})
    answers = palm.load(tmp_path).predict_frame(frame.body)
    assert answers.intent.equals(frame.intent.map(names))


def test_a_missing_text_gets_no_answer(model, frame):
    frame.iloc[1, 0] = float("nan")
    answers = model.predict_frame(frame, text="body")
    assert answers.isna().all(axis=1).tolist() == [False, True, False, False]
    assert answers.intent.dropna().tolist() == frame.dropna().intent.tolist()


def test_heads_are_chosen_for_one_call(model, trained, frame):
    whole = model.predict(frame.body)
    assert model.predict(frame, text="body", heads=["mood"]) == [{"mood": a["mood"]} for a in whole]
    dev = trained.parent / "dev.jsonl"
    assert next(model.predict_file(dev, heads="slots")).keys() == {"slots"}
    assert model.evaluate(dev, heads=["intent"]) == {"intent": model.evaluate(dev)["intent"]}
    assert model.predict(frame.body) == whole


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, 'text="COLUMN"'),
        ({"text": "bod"}, "Did you mean 'body'.*`text=COLUMN`"),
        ({"text": "body", "heads": ["moods"]}, "Did you mean 'mood'"),
        ({"text": "body", "heads": []}, "list of heads is empty"),
        ({"heads": ["mood"], "task": "travel"}, "either `task` or `heads`"),
    ],
)
def test_mistakes(model, frame, options, message):
    with pytest.raises(palm.PalmError, match=message):
        model.predict(frame, **options)


def test_check_gives_the_commands_json(tmp_path):
    job = tiny.write_job(tmp_path, tiny.job(tmp_path))
    found = palm.check(job, "trainer.epochs=2")
    assert found == json.loads(tiny.cli("check", job, "trainer.epochs=2", "--json").stdout)
    assert found["tasks"]["travel"]["updates"] == 16 and not (tmp_path / "run").exists()

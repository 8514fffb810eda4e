import json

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

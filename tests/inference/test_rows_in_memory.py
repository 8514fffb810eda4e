import pytest

import palm
from tests import tiny

pandas = pytest.importorskip("pandas")


def test_a_frame_is_trained_on_scored_and_answered_as_its_file_is(tmp_path):
    marks = ["flight", "food"]
    frame = pandas.DataFrame(
        {"text": row["text"], "mood": [row["mood"]], **{m: int(row["intent"] == m) for m in marks}}
        for row in tiny.rows(20)
    )
    frame.to_json(file := tmp_path / "a.jsonl", orient="records", lines=True)
    heads = {
        "wants": {"type": "multilabel", "label": "labels"},
        "mood": {"type": "classify", "label": "mood"},
    }
    task = {"train": frame, "reader": {"text": "text", "marks": marks}, "heads": heads}
    palm.train(tiny.job(tmp_path) | {"tasks": {"t": task}})
    model = palm.load(tmp_path / "run")
    assert model.codecs["t"].targets["wants"].labels == marks
    assert model.evaluate(frame).keys() == heads.keys()
    assert model.evaluate(frame) == model.evaluate(file)
    assert model.predict(frame) == model.predict(frame["text"].tolist())

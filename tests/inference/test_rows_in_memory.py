from pathlib import Path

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


def test_a_series_is_answered_as_a_frames_column_is_and_unknown_keys_are_refused():
    pandas = pytest.importorskip("pandas")
    model = palm.load(Path(__file__).parent.parent / "stored" / "v1" / "onnx")
    frame = pandas.DataFrame({"text": ["fly in oslo", None, float("nan"), 7], "intent": "sleep"})
    assert model.predict(frame["text"]) == model.predict(["fly in oslo", "", "", "7"])
    for key in ("nonsense", "encoding"):
        with pytest.raises(palm.PalmError, match=f"'{key}' is no key of rows in memory"):
            model.evaluate(frame, **{key: 1})

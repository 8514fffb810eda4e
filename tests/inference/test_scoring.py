import pytest

import palm
from tests import tiny


def test_a_task_that_cannot_read_the_labels_is_left_out_of_the_scores(tmp_path, caplog):
    job = tiny.job(tmp_path, steps=0)
    job["tasks"] = {
        name: {"reader": {"text": "text"}, "heads": {name: {"label": "label", **head}}}
        for name, head in {
            "stars": {"type": "regress"},
            "mood": {"type": "classify", "labels": ["good", "bad"]},
        }.items()
    }
    palm.train(job)
    predictor, rows = palm.load(tmp_path / "run"), [{"text": "eat", "label": "good"}]
    assert predictor.evaluate(rows).keys() == {"mood"}
    assert "Task 'stars' cannot be scored on this file" in caplog.text
    with pytest.raises(palm.PalmError, match=r"row 1: .*good"):
        predictor.evaluate(rows, "stars")

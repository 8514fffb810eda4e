import json

import pytest

import palm
from tests import tiny


def opposed(folder):
    """A task of noise, at a huge rate, wrecks the encoder that `mood` needs."""
    job = tiny.job(folder, epochs=10, learning_rate=5e-3)
    job["backbone"] |= {"layers": 1, "dropout": 0.0}
    job["tasks"]["travel"] |= {
        "test": None,
        "rate_scale": 300,
        "heads": {"noise": {"type": "classify", "label": "language"}},
    }
    return job


def test_a_hurt_task_gets_private_layers_until_it_equals_its_baseline(tmp_path):
    outcome = tiny.cli(
        "compare", tiny.write_job(tmp_path, opposed(tmp_path)), "--seeds", 1, "--mend"
    )
    assert "What the layers cost" in outcome.stdout, outcome.stderr
    folder = tmp_path / "run" / "compare"
    found = json.loads((folder / "comparison.json").read_text())
    mended = found["mended"]
    assert found["heads"]["mood"]["difference"] < -0.1
    assert mended["private_layers"]["reviews"] == 1
    assert mended["heads"]["mood"]["mended"] == mended["heads"]["mood"]["alone"]
    assert mended["costs"]["mended"]["parameters"] > mended["costs"]["joint"]["parameters"]
    scores = palm.load(folder / "mended").evaluate(tmp_path / "dev.jsonl")
    assert scores["mood"]["accuracy"] == mended["heads"]["mood"]["mended"]
    again = palm.train(folder / "mended" / "job.yaml")
    assert again["dev"]["mood"]["accuracy"] == scores["mood"]["accuracy"]


def test_it_needs_dev_rows(tmp_path):
    with pytest.raises(palm.PalmError, match="head 'intent' has none"):
        palm.compare(tiny.job(tmp_path), "tasks.travel.dev=null", mend=True)

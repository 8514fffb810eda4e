import json

import numpy as np
import pytest
from safetensors.numpy import load_file

import palm
from palm.job.reading import read_job
from palm.tools.compare.comparison import run_comparison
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


def test_a_whole_private_encoder_trains_as_it_would_alone_in_a_job_that_merges(tmp_path):
    job = opposed(tmp_path)
    job["trainer"] |= {"epochs": 2, "merge_encoders": True}
    job["tasks"]["reviews"]["private_layers"] = 1
    palm.compare(job, seeds=1, mend=True)
    folder = tmp_path / "run" / "compare"
    mended, alone = (
        load_file(folder / run / "model" / "model.safetensors")["heads.mood.output.weight"]
        for run in ("mended", "alone-mood/seed-0")
    )
    np.testing.assert_array_equal(mended, alone)


def test_the_layers_that_a_merging_run_has_added_are_counted(trained, tmp_path):
    job = tiny.job(tmp_path, epochs=4) | {"backbone": str(trained)}
    del job["tasks"]["travel"]["heads"]["intent"], job["tasks"]["reviews"]["dev"]

    class Spoil(palm.Callback):
        def after_update(self, trainer, update):
            if trainer.recipe.merged and update.step == trainer.recipe.steps - 1:
                output = trainer.model.heads["slots"].output
                output.weight.set_value(-output.weight)

    found = run_comparison(read_job(job, []), seeds=1, ablate=False, mend=True, callbacks=[Spoil()])
    assert found["mended"]["private_layers"]["travel"] > 0
    assert not found["mended"]["heads"]["slots"]["hurt"]


def test_it_needs_dev_rows(tmp_path):
    with pytest.raises(palm.PalmError, match="head 'intent' has none"):
        palm.compare(tiny.job(tmp_path), "tasks.travel.dev=null", mend=True)

import json
import sys

import numpy as np
import pytest

import palm
from palm.model.trees import read_tree
from tests import tiny
from tests.training.as_worker import exact_job
from tests.training.rig import assert_close


@pytest.mark.skipif(sys.platform != "linux", reason="starts workers on loopback")
def test_two_workers_with_a_teacher_pcgrad_and_affinity_train_as_one_does(tmp_path, trained):
    job = exact_job(tmp_path, "sgd")
    job["trainer"] |= {"pcgrad": True, "affinity": True}
    job["tasks"]["travel"]["unlabelled"] = str(tmp_path / "moods.jsonl")
    job["tasks"]["travel"]["heads"]["slots"]["teacher"] = str(trained)
    alone = palm.train(job, f"output={tmp_path / 'alone'}")
    assert tiny.cli("train", tiny.write_job(tmp_path, job), "--workers", 2).status == 0

    together = json.loads((tmp_path / "run" / "results.json").read_text())
    assert together["workers"] == 2
    matrices = [np.array(run["affinity"]["matrix"], float) for run in (alone, together)]
    np.testing.assert_allclose(*matrices, atol=1e-3)
    models = [read_tree(tmp_path / run / "model/model.safetensors") for run in ("alone", "run")]
    assert_close(*models, tolerance=1e-5)

import json

import pytest
import yaml

import palm
from palm.export.dev_scores import dev_files_of_run
from palm.inference.manifest import Manifest
from tests import tiny


def job_in(folder, **trainer):
    job = tiny.job(folder, **trainer)
    travel, reviews = job["tasks"].values()
    travel["dev"] = 0.25
    travel["heads"]["intent"]["abstain"] = {"accuracy": 0.4}
    reviews["heads"]["mood"]["type"] = "multilabel"
    return job


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calibrated")
    palm.train(tiny.write_job(folder, job_in(folder, epochs=20)))
    return folder / "run"


def test_the_saved_model_gives_the_runs_scores(run):
    results, manifest = json.loads((run / "results.json").read_text()), Manifest.open(run)
    assert manifest.step == results["model_step"]
    assert all(manifest.calibration(head)["temperature"] != 1 for head in results["dev"])
    model, dev = palm.load(run), dev_files_of_run(manifest, manifest.tasks)
    for task, rows in dev.items():
        for head, scores in model.evaluate(rows, task).items():
            assert "calibration_error" in scores
            assert scores == pytest.approx(results["dev"][head], abs=1e-4)
    assert len(dev["travel"]) == 15 and results["dev"]["intent"]["answered_accuracy"] >= 0.4
    assert (run / "report.html").read_text().count("<h3>Reliability") == 3


def test_a_bundle_is_calibrated_as_its_model(run, tmp_path):
    palm.export_model(run, tmp_path / "bundle", format="onnx")
    ours, theirs = (palm.load(one).predict(tiny.rows(2)) for one in (tmp_path / "bundle", run))
    assert ours == json.loads(
        json.dumps(theirs), parse_float=lambda s: pytest.approx(float(s), abs=1e-3)
    )


def test_the_runs_own_job_leaves_the_threshold_unset_and_resumes(run):
    tasks = yaml.safe_load((run / "job.yaml").read_text())["tasks"]
    assert (tasks["travel"]["dev"], tasks["reviews"]["heads"]["mood"]["threshold"]) == (0.25, None)
    assert palm.train(run / "job.yaml", resume=True) == json.loads(
        (run / "results.json").read_text()
    )
    with pytest.raises(palm.PalmError, match=r"travel\.dev: was 0\.25"):
        palm.train(run / "job.yaml", "tasks.travel.dev=0.3", resume=True)


def test_a_head_with_no_training_rows_keeps_its_calibration(run, tmp_path):
    job = job_in(tmp_path, steps=0) | {"start_from": str(run)}
    del job["backbone"], job["tasks"]["travel"]["train"]
    job["tasks"]["travel"]["dev"] = str(tmp_path / "dev.jsonl")
    palm.train(tiny.write_job(tmp_path, job))
    for head in ("intent", "slots"):
        assert Manifest.open(tmp_path / "run").calibration(head) == Manifest.open(run).calibration(
            head
        )


def test_a_promise_that_an_edit_voids_is_said(run, tmp_path, caplog):
    heads = {"intent": {"type": "classify", "rename": {"food": None}}}
    palm.train(
        {"extend": str(run), "output": tmp_path / "run", "tasks": {"travel": {"heads": heads}}}
    )
    assert "`abstain.accuracy` is no longer promised" in caplog.text


def test_with_no_dev_rows_the_run_says_so(tmp_path):
    job = job_in(tmp_path, steps=2)
    del job["tasks"]["reviews"]["dev"]
    assert (
        "Head 'mood' has no labelled dev" in tiny.cli("train", tiny.write_job(tmp_path, job)).stderr
    )
    assert Manifest.open(tmp_path / "run").calibration("mood") == {
        "threshold": 0.2,
        "at_least_one": True,
    }


@pytest.mark.parametrize("change", ["tasks.travel.dev=null", "trainer.calibrate=false"])
def test_an_accuracy_that_would_not_be_fitted_is_refused(tmp_path, change):
    with pytest.raises(palm.PalmError, match=r"`abstain\.accuracy` is fitted"):
        palm.train(tiny.write_job(tmp_path, job_in(tmp_path)), change)
    assert not (tmp_path / "run" / "metrics.jsonl").exists()


def test_check_counts_the_held_out_rows(tmp_path):
    outcome = tiny.cli("check", tiny.write_job(tmp_path, job_in(tmp_path)), "--json")
    facts = json.loads(outcome.stdout)["tasks"]["travel"]
    assert (facts["rows"], facts["overlap"]["dev"]) == ({"train": 45, "dev": 15, "test": 19}, 0)


def test_a_comparison_holds_out_the_same_rows_for_every_head(tmp_path):
    job = job_in(tmp_path, steps=2)
    del job["tasks"]["reviews"], job["tasks"]["travel"]["test"]
    assert tiny.cli("compare", tiny.write_job(tmp_path, job), "--seeds", 1).status == 0
    models = [Manifest.open(path) for path in (tmp_path / "run" / "compare").glob("*/seed-*")]
    held = [dev_files_of_run(model, model.tasks) for model in models]
    assert len(held) == 3 and held[0] == held[1] == held[2]


def test_a_new_name_voids_no_promise(run, tmp_path, caplog):
    heads = {"intent": {"type": "classify", "rename": {"food": "meal"}}}
    palm.train({"extend": str(run), "output": tmp_path, "tasks": {"travel": {"heads": heads}}})
    assert "no longer promised" not in caplog.text

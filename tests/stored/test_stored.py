"""What earlier releases stored still opens. Add a folder for each new format; never edit one.

Each was made by its release, on rows from `tests.tiny`. The paths in its jobs were made relative.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import palm
from tests import tiny

HERE = Path(__file__).parent
RELEASES = sorted(HERE.glob("v*"))
FOLDERS = sorted(path.parent for path in HERE.glob("v*/*/palm.json"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def runs(request, tmp_path):
    return Path(shutil.copytree(request.param / "runs", tmp_path / "runs"))


def near(text):
    return pytest.approx(float(text), abs=1e-4)


def without_new_fields(now, then):
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(without_new_fields, now, then))
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: without_new_fields(now[key], then[key]) for key in then}
    return now


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_it_answers_as_when_it_was_written(folder):
    answers = json.loads((folder.parent / "answers.json").read_text(), parse_float=near)
    # A tab parts the two texts of a pair.
    rows = [dict(zip(("text", "text_pair"), key.split("\t"), strict=False)) for key in answers]
    then = list(answers.values())
    assert without_new_fields(palm.load(folder).predict(rows), then) == then


def assert_same_weights(run, expected):
    ours, theirs = (load_file(one / "model" / "model.safetensors") for one in (run, expected))
    assert ours.keys() == theirs.keys()
    for name in theirs:
        # A fitted start has large weights, in which another processor's rounding shows.
        slack = 2e-5 + 1e-4 * np.abs(theirs[name]).max()
        np.testing.assert_allclose(ours[name], theirs[name], atol=slack, err_msg=name)


@pytest.mark.parametrize("job", ["job.yaml", "paused/job.yaml"])
def test_a_paused_run_ends_where_its_release_would_have(runs, job):
    outcome = tiny.cli("train", runs / job, "--resume")
    assert "step-4" in outcome.stderr
    assert_same_weights(runs / "paused", runs / "finished")


def test_a_runs_own_job_repeats_it(tmp_path):
    runs = Path(shutil.copytree(HERE / "v2" / "runs", tmp_path / "runs"))
    palm.train(runs / "paused" / "job.yaml", f"output={runs / 'again'}")
    assert_same_weights(runs / "again", runs / "finished")


def test_a_finished_run_gives_its_results_and_its_report(runs):
    results = json.loads((runs / "finished" / "results.json").read_text())
    assert palm.train(runs / "finished" / "job.yaml", resume=True) == results
    assert "Scores per label" in (runs / "finished" / "report.html").read_text()


def test_a_comparison_is_not_trained_again(runs):
    saved = (runs / "compared" / "compare" / "comparison.json").read_text()
    outcome = tiny.cli("compare", runs / "compared.yaml", "--seeds", 1, "--json")
    assert "3 runs, of which 3 are done" in outcome.stderr
    found, heads = json.loads(outcome.stdout)["heads"], json.loads(saved)["heads"]
    for one in heads.values():
        # Those releases gave an interval of no width where no row differed.
        margin = max(one["interval"][1] - one["difference"], 3 / one["rows"])
        one["interval"] = [one["difference"] - margin, one["difference"] + margin]
    assert found == json.loads(json.dumps(heads), parse_float=near)


def test_a_program_that_started_from_a_model_resumes_as_version_1_read_its_rows(tmp_path):
    runs = Path(shutil.copytree(HERE / "v1" / "runs", tmp_path / "runs"))
    reader = palm.Reader(palm.Tokenizer.load(runs / "vocab.txt"), max_length=16)
    task = palm.Task("again", reader, {"stars": palm.Regress("stars")}, train=runs / "dev.jsonl")
    trainer = palm.Trainer(palm.load_backbone(runs / "finished"), task)
    trainer.start_from(runs / "finished")
    saved = json.loads((runs / "started" / "results.json").read_text())
    assert trainer.fit(runs / "started", resume=True) == saved

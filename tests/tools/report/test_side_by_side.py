import json
import shutil
import xml.etree.ElementTree as ElementTree
from pathlib import Path

import pytest

import palm
from tests import tiny
from tests.tools.report.test_page import MARKUP, STORED, lines, rows, text


def cards(*arguments):
    outcome = tiny.cli("report", *arguments)
    assert outcome.status == 0, outcome.stderr
    page = Path(outcome.stdout.strip()).read_text("utf-8")
    body = ElementTree.fromstring(page[page.index("<body>") : page.index("</html>")])
    return {text(div.find("h3")): div for div in body.iter("div") if div.find("h3") is not None}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The second has its data in another folder, and the third has one task and other dev rows."""
    folders = [tmp_path_factory.mktemp("sides") / name for name in ("a", MARKUP, "c")]
    jobs = [tiny.job(folder, log_every=2) for folder in folders]
    jobs[1]["trainer"] |= {"epochs": 2, "optimizer": {"beta1": 0.8}}
    del jobs[2]["tasks"]["reviews"]
    tiny.write_rows(folders[2] / "dev.jsonl", tiny.rows(9))
    for job, folder in zip(jobs, folders, strict=True):
        palm.train(job | {"output": folder.parent / f"run {folder.name}"})
    return [folder.parent / f"run {folder.name}" for folder in folders]


def test_only_what_differs_is_listed_beside_the_scores_and_curves(runs):
    found = cards(*runs[:2])
    assert (runs[0] / "side-by-side.html").exists()
    assert rows(found["Those that differ"]) == [
        ["trainer.epochs", "1", "2"],
        ["trainer.optimizer.beta1", "0.9", "0.8"],
    ]
    curves = lines(found["intent on dev: accuracy"])
    assert {name: len(points) for name, points in curves.items()} == {"run a": 1, runs[1].name: 2}
    assert "not all their scores compare" not in text(found["On dev"]) + text(found["On test"])


def test_other_tasks_and_other_dev_rows_are_pointed_out(runs, tmp_path):
    found = cards(runs[2], runs[0], "-o", tmp_path / "page.html")
    tasks, dev = rows(found["Those that differ"])
    assert tasks == ["tasks", "travel: intent, slots", "travel: intent, slots; reviews: mood"]
    assert dev[0] == "tasks.travel.dev"
    assert dev[1].startswith("dev.jsonl #")
    assert "The dev rows of intent, slots differ" in text(found["On dev"])
    # A run keeps its colour where another has no curve.
    assert [g.get("class") for g in found["Loss of reviews: (total)"].iter("g")] == ["c1"]


def test_tasks_with_their_own_rates_have_their_own_curves(runs, tmp_path):
    job = tiny.job(tmp_path, log_every=1, schedule="constant", warmup=0)
    palm.train(job, "tasks.reviews.rate_scale=0.5")
    beside = cards(run := tmp_path / "run", runs[0])
    pairs = [
        lines(beside[f"Learning rate: {task}"])[f"{tmp_path.name}/run"] for task in job["tasks"]
    ]
    for curves in (pairs, lines(cards(run)["Learning rate"]).values()):
        assert sorted((len(one), len({y for _, y in one})) for one in curves) == [(4, 1), (8, 1)]


def test_runs_of_every_release_and_unfinished_ones(tmp_path):
    old, paused, new = (
        STORED / name for name in ("v1/runs/finished", "v1/runs/paused", "v2/runs/finished")
    )
    found = cards(old, paused, new, STORED / "v1/runs/started", "-o", tmp_path / "page.html")
    assert ["trainer.calibrate", "false", "false", "true", "false"] in rows(
        found["Those that differ"]
    )
    assert ["state", "–", "Unfinished", "–", "–"] in rows(found["Runs"])
    assert {"v1/runs/finished", "v2/runs/finished"} < lines(found["intent on dev: accuracy"]).keys()
    assert "No setting differs" in cards(old, paused, "-o", tmp_path / "page.html")


def test_refusals_name_the_folder(runs, tmp_path):
    broken = shutil.copytree(runs[0], tmp_path / "broken")
    (broken / "results.json").write_text('{"dev": 3}')
    cases = {
        "nowhere does not exist": [tmp_path / "nowhere"],
        "named twice": [runs[0]],
        "broken/results.json is damaged": [broken],
        "holds no run": [STORED / "v1/runs/compared"],
        "End it with .html": [runs[1], "-o", runs[0] / "job.yaml"],
        "16 runs": [runs[1]] * 16,
    }
    for said, arguments in cases.items():
        outcome = tiny.cli("report", runs[0], *arguments)
        assert (outcome.status, said in outcome.stderr) == (2, True), outcome.stderr


def with_scores(run, folder, **scores):
    shutil.copytree(run, folder)
    results = json.loads((folder / "results.json").read_text())
    (folder / "results.json").write_text(json.dumps(results | {"test": {"intent": scores}}))
    return folder


def test_the_better_run_is_marked_whichever_way_a_metric_improves(runs, tmp_path):
    one = with_scores(runs[0], tmp_path / "a", accuracy=0.5, f1=0.5, calibration_error=0.1)
    other = with_scores(runs[1], tmp_path / "b", accuracy=0.75, f1=0.5, calibration_error=0.3)
    assert rows(cards(one, other)["On test"]) == [
        ["intent"],
        ["accuracy", "0.500", "+0.250 ★ 0.750"],
        ["f1", "0.500", "+0.000 0.500"],
        ["calibration_error (lower is better)", "★ 0.100", "+0.200 0.300"],
    ]


def test_unlike_test_rows_get_no_difference_and_changed_labels_are_listed(runs, tmp_path):
    job = tiny.job(tmp_path, steps=0)
    for split in ("train", "test"):
        renamed = [r | {"intent": r["intent"].replace("food", "meal")} for r in tiny.rows(30)]
        tiny.write_rows(tmp_path / f"{split}.jsonl", renamed)
    palm.train(job, "tasks.travel.dev=null")
    one = with_scores(runs[0], tmp_path / "a", accuracy=0.9)
    other = with_scores(tmp_path / "run", tmp_path / "b", accuracy=0.491)
    found = cards(one, other)
    assert rows(found["On test"])[1] == ["accuracy", "0.900", "0.491"]
    assert "The test rows of intent differ" in text(found["On test"])
    assert rows(found["Labels"]) == [["intent", "b", "meal ", "food "]]

    (other / "details.json").unlink()
    found = cards(one, other)
    assert rows(found["On test"])[1] == ["accuracy", "0.900", "0.491"]
    assert "not known to be the same" in text(found["On test"])

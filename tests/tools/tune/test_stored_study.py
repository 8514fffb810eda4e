"""A study that an earlier palm began. Its model was removed, and its paths made relative."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

import palm
from tests import tiny

STUDIES = sorted(Path(__file__).parents[2].glob("stored/v*/tune"))
RANGES = (
    "trainer.learning_rate=3e-3..3e-2",
    "trainer.epochs=2..4",
    "trainer.schedule=linear,cosine",
)


@pytest.fixture(params=STUDIES, ids=lambda path: path.parent.name)
def folder(request, tmp_path):
    return Path(shutil.copytree(request.param, tmp_path / "stored"))


def test_it_is_shown_and_its_job_gives_its_score(folder):
    study = json.loads((folder / "run/tune/trials.json").read_text())
    best = study["trials"][study["best"]]
    page = Path(tiny.cli("report", folder / "run/tune").stdout.strip())
    assert f"{best['score']:.4f}" in page.read_text()
    dev = palm.train(folder / "run/tune/job.yaml")["dev"]
    assert dev["slots"]["accuracy"] == pytest.approx(best["score"])


def test_it_goes_on(folder):
    pytest.importorskip("optuna")
    before = json.loads((folder / "run/tune/trials.json").read_text())["trials"]
    outcome = tiny.cli("tune", folder / "job.yaml", *RANGES, "--trials", 3)
    assert "model is gone. To train it again: palm train" in outcome.stderr
    outcome = tiny.cli("tune", folder / "job.yaml", *RANGES, "--trials", 4, "--json")
    *earlier, new = json.loads(outcome.stdout)["trials"]
    assert [{key: now[key] for key in before[0]} for now in earlier] == before
    assert new["state"] in ("done", "pruned")
    trial = folder / "run/tune/trials/3"
    assert not json.loads((trial / "run.json").read_text())["rules"]["separates_duplicates"]
    settings = yaml.safe_load((trial / "job.yaml").read_text())["trainer"]
    assert (settings["precision"], settings["self_training"]) == ("fp32", False)
    # As in the earlier trials, the heads' rate follows the one that is searched.
    assert settings["head_learning_rate"] == new["values"]["trainer.learning_rate"]
    outcome = tiny.cli("tune", folder / "job.yaml", *RANGES, "trainer.precision=auto")
    assert "trainer.precision: was fp32, is auto" in outcome.stderr


@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
def test_a_later_format_is_refused(folder, flags):
    pytest.importorskip("optuna")
    (folder / "run/tune/study.json").write_text('{"format_version": 99}')
    assert "Upgrade palm" in tiny.cli("tune", folder / "job.yaml", *RANGES, *flags).stderr
    assert (folder / "run/tune/journal.jsonl").exists()

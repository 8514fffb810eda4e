"""Comparisons that earlier releases began."""

import json
import shutil
from pathlib import Path

import pytest

from palm.training.run.folder import RunFolder
from tests import tiny

RELEASES = sorted(Path(__file__).parents[2].glob("stored/v*/runs"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.parent.name)
def runs(request, tmp_path):
    return Path(shutil.copytree(request.param, tmp_path / "runs"))


def identity(runs, name):
    return RunFolder(runs / "compared" / "compare" / name).began_with()


def test_new_seeds_train_as_the_first_did(runs):
    outcome = tiny.cli("compare", runs / "compared.yaml", "--seeds", 2, "--json")
    assert "6 runs, of which 3 are done" in outcome.stderr
    assert json.loads(outcome.stdout)["seeds"] == 2
    for name in ("joint", "alone-mood"):
        old, new = (identity(runs, f"{name}/seed-{seed}") for seed in (0, 1))
        wanted = old["trainer"] | {"seed": 1, "affinity": False}
        assert {key: new["trainer"][key] for key in wanted} == wanted
        assert new["rules"] == old["rules"]
    assert "6 are done" in tiny.cli("compare", runs / "compared.yaml", "--seeds", 2).stderr


def test_a_changed_job_gets_todays_defaults(runs):
    outcome = tiny.cli("compare", runs / "compared.yaml", "trainer.steps=2", "--seeds", 1)
    assert "3 runs, of which 0 are done" in outcome.stderr
    for name in ("joint", "alone-mood"):
        new = identity(runs, f"{name}/seed-0")
        assert (new["trainer"]["precision"], new["trainer"]["calibrate"]) == ("auto", True)
        assert new["rules"]["separates_duplicates"]

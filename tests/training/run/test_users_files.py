"""palm deletes only what it wrote, never a job's input, and nothing before its replacement."""

import json
import math
import os
import random
import re
import resource
import shutil
import signal
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

import palm
from palm.export import drafting
from palm.export.bundle import export_model
from palm.inference.manifest import Manifest
from palm.model.trees import read_tree, write_tree
from tests import tiny
from tests.export.bundles import altered, close_to
from tests.training.durable import After


def small_job(folder, **trainer):
    job = tiny.job(folder, **{"steps": 2, "save_every": None, **trainer})
    job["backbone"]["layers"] = 1
    job["tasks"] = {"reviews": job["tasks"]["reviews"]}
    return job


@pytest.fixture(scope="module")
def _exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    palm.train(small_job(folder) | {"export": True})
    return folder / "run"


@pytest.fixture
def run(_exported, tmp_path):
    """A finished run with a bundle and no checkpoint."""
    return shutil.copytree(_exported, tmp_path / "run")


def add(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    return lambda: [(folder / name).read_text() for name in names] == list(names)


def checksum(folder):
    return Manifest.open(folder).checksum


def cut(path):
    os.truncate(path, path.stat().st_size // 2)


def test_added_files_outlast_an_overwrite_and_an_export(run):
    are_intact = add(
        run,
        *("model/LICENSE", "bundle/LICENSE", "tensorboard/notes", ".notes.2024.draft"),
        *("checkpoints/notes", "checkpoints/step-1/notes", "checkpoints/step-9/notes"),
    )
    edited = "# My best so far.\n" + (run / "job.yaml").read_text()
    (run / "job.yaml").write_text(edited)
    job = small_job(run.parent, seed=1, save_every=1, keep_checkpoints=1)
    palm.train(job, overwrite=True)
    answers = [palm.load(run / name).predict(["eat in rome"]) for name in ("bundle", "model")]
    assert answers[0] == close_to(answers[1])
    palm.train(job | {"export": True}, overwrite=True)
    assert are_intact()
    assert [path.name for path in run.glob("checkpoints/step-1/*")] == ["notes"]
    assert [path.read_text() for path in run.glob("job.edited*")] == [edited]


@pytest.mark.parametrize(
    "override",
    [
        "backbone={run}",
        "backbone={run}/model",
        "backbone.tokenizer={run}/model/tokenizer.json",
        "backbone.tokenizer={run}/../linked",
        "tasks.reviews.test={run}/metrics.jsonl",
        "tasks.reviews.heads.mood.init_from={run}/model",
        "tasks.reviews.heads.mood.teacher={run}/bundle",
        "trainer.callbacks=['{run}/model/mine.py:Mine']",
    ],
)
def test_a_run_never_replaces_an_input(run, override):
    add(run, "model/mine.py")
    (run.parent / "linked").mkdir()
    (run.parent / "linked/tokenizer.json").symlink_to(run / "model/tokenizer.json")
    with pytest.raises(palm.PalmError, match="where this run would replace it"):
        palm.train(small_job(run.parent), override.format(run=run), overwrite=True)


def test_a_linked_model_is_not_overwritten(run, tmp_path):
    (run / "model").symlink_to((run / "model").rename(tmp_path / "in-service"))
    with pytest.raises(palm.PalmError, match="model is a link"):
        palm.train(small_job(tmp_path), overwrite=True)


def test_a_bundle_that_could_not_be_replaced_is_told_before_training(run):
    before = checksum(run)
    (run / "bundle/palm.json").unlink()
    with pytest.raises(palm.PalmError, match="is not a bundle"):
        palm.train(small_job(run.parent, seed=1) | {"export": True}, overwrite=True)
    assert checksum(run) == before


@pytest.mark.parametrize("how", ["resume", "overwrite"])
def test_a_model_folder_without_a_manifest_is_left_and_told_before_training(run, how):
    (run / "model/palm.json").unlink()
    are_intact = add(run, "model/model.safetensors")
    with pytest.raises(palm.PalmError, match=r"has no palm\.json.*Move or delete"):
        palm.train(small_job(run.parent), **{how: True})
    assert are_intact()
    shutil.rmtree(run / "model")
    palm.train(small_job(run.parent), **{how: True})
    assert checksum(run)


def test_mending_a_cut_model_leaves_the_bundle(run):
    before = checksum(run / "bundle")
    cut(run / "model/model.safetensors")
    palm.train(small_job(run.parent), resume=True)
    assert checksum(run / "bundle") == before


@pytest.mark.parametrize(
    ("name", "harm", "message"),
    [
        ("results.json", cut, "trainer.seed: was 0, is 1"),
        ("results.json", Path.unlink, "trainer.seed: was 0, is 1"),
        ("run.json", cut, r"run\.json is damaged.*--overwrite"),
    ],
)
def test_damage_does_not_let_another_job_resume(run, name, harm, message):
    before, job = checksum(run), small_job(run.parent, seed=1)
    harm(run / name)
    with pytest.raises(palm.PalmError, match=message):
        palm.train(job, resume=True)
    assert checksum(run) == before
    palm.train(job, overwrite=True)
    assert checksum(run) != before


def during_export(monkeypatch, action):
    check = drafting.check_finite
    monkeypatch.setattr(drafting, "check_finite", lambda contents: (check(contents), action()))


def test_the_run_stays_locked_while_it_is_exported(run, monkeypatch):
    during_export(monkeypatch, lambda: palm.train(small_job(run.parent), resume=True))
    with pytest.raises(palm.PalmError, match="Another run is writing"):
        palm.train(small_job(run.parent) | {"export": True}, resume=True)


def test_sigterm_in_an_export_leaves_no_draft(run, monkeypatch):
    def terminate():
        assert signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
        signal.raise_signal(signal.SIGTERM)

    during_export(monkeypatch, terminate)
    with pytest.raises(SystemExit, match="143"):
        export_model(run, run / "out")
    assert not list(run.glob("*out*"))


def test_a_failed_write_in_an_export_is_called_one(run):
    before, limits = checksum(run / "bundle"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(palm.PalmError, match="bundle cannot be written: File too large"):
            export_model(run, run / "bundle")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert checksum(run / "bundle") == before


@pytest.mark.parametrize("overrides", [[], ["tasks.reviews.dev=null"]])
def test_a_model_that_overflows_is_not_kept(run, overrides):
    before, job = checksum(run), small_job(run.parent, steps=1, warmup=0, learning_rate=1e30)
    with pytest.raises(palm.PalmError, match="diverged"):
        palm.train(job, *overrides, overwrite=True)
    assert checksum(run) == before
    assert not (run / "results.json").exists()


@pytest.mark.parametrize(("factor", "what"), [(math.nan, "weight"), (1e30, "output")])
def test_a_model_that_overflows_is_not_exported(run, tmp_path, factor, what):
    def scale(_):
        weights = read_tree(run / "model/model.safetensors")
        scaled = {name: array * factor for name, array in weights.items()}
        write_tree(tmp_path / "copy/model.safetensors", scaled)

    with pytest.raises(palm.PalmError, match=f"model's {what} .* is not finite"):
        export_model(altered(run / "model", tmp_path / "copy", scale), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_run_writes_strict_json_whatever_its_callbacks_measure(tmp_path):
    class Undefined(After):
        def after_update(self, trainer, update):
            update.values["ratio"] = math.nan

        def on_end(self, trainer, results):
            results["dev"]["mood"]["ratio"] = math.inf

    palm.train(small_job(tmp_path), callbacks=[Undefined(None)])
    lines = (tmp_path / "run/metrics.jsonl").read_text().splitlines()
    texts = lines + [path.read_text() for path in (tmp_path / "run").rglob("*.json")]
    read = [json.loads(text, parse_constant=pytest.fail) for text in texts]
    assert read[0]["values"]["ratio"] is None


class Killed(BaseException):
    pass


class Killer:
    """Like `kill -9` at the nth change to a folder: no later change is made, not even tidying."""

    CHANGES = ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.link", "open")

    def __init__(self):
        self.left = None
        sys.addaudithook(self.hear)

    def hear(self, event, arguments):
        if self.left is None or event not in self.CHANGES:
            return
        if event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
            return
        # A relative name is one within a folder that is being deleted.
        path = str(arguments[0])
        if path.startswith(self.folder) or (event != "open" and not Path(path).is_absolute()):
            self.left -= 1
            if self.left < 0:
                raise Killed

    @contextmanager
    def after(self, changes, folder):
        self.left, self.folder = changes, str(folder)
        try:
            with suppress(Killed):
                yield
        finally:
            self.killed, self.left = self.left < 0, None


def test_no_sequence_of_kills_loses_a_file_or_a_model(run, tmp_path):
    shutil.copytree(run / "bundle", tmp_path / "out")
    are_intact = add(
        tmp_path,
        *("out/LICENSE", "run/notes", "run/model/LICENSE", "run/bundle/docs/README"),
        "run/checkpoints/step-1/notes",
    )
    draw, killer, kills = random.Random(0), Killer(), 0
    for turn in range(24):
        action = draw.choice(["train", "resume", "resume", *["overwrite"] * 3, "export"])
        job = small_job(tmp_path, seed=draw.randrange(2), save_every=1, keep_checkpoints=1)
        with killer.after(draw.randrange(12 if action == "export" else 70), tmp_path):
            try:
                if action == "export":
                    export_model(run, draw.choice([tmp_path / "out", run / "bundle"]))
                else:
                    palm.train(job, resume=action == "resume", overwrite=action == "overwrite")
            except palm.PalmError as error:
                assert re.search("already holds a run|has changed|has not finished", str(error))
        kills += killer.killed
        assert are_intact(), (turn, action)
        for folder in (run / "model", run / "bundle", tmp_path / "out"):
            Manifest.open(folder)
    assert kills >= 10
    palm.train(small_job(tmp_path) | {"export": True}, overwrite=True)
    export_model(run, tmp_path / "out")
    assert are_intact()
    assert not list(tmp_path.rglob("*.draft")) + list(tmp_path.rglob("*.new"))

import json
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from safetensors.numpy import load_file

import palm
from palm.cli import terminal
from tests import tiny
from tests.tools.report.test_page import MARKUP, body, cards, rows, text

pytest.importorskip("optuna")

RATES = "trainer.learning_rate=3e-3..3e-2"
MEDDLER = '''
import os
import time
from pathlib import Path

import palm

HERE = Path(__file__).parent


class Meddler(palm.Callback):
    """At a trial's fifth update it sends its process the signal that a file names, once."""

    def __init__(self, fails=None):
        self.fails = fails

    def after_update(self, trainer, update):
        if self.fails:
            raise RuntimeError(self.fails)
        if update.step == 5 and trainer.settings.learning_rate != 1e-4:
            for file in HERE.glob("signal-*"):
                file.unlink()
                os.kill(os.getpid(), int(file.name.removeprefix("signal-")))
        if (HERE / "meet").exists():
            (HERE / f"here-{os.getpid()}").touch()
            deadline = time.monotonic() + 300
            while len(list(HERE.glob("here-*"))) < 2 and time.monotonic() < deadline:
                time.sleep(0.05)
'''


def write_job(folder, **trainer):
    """One task of two heads, 12 updates, and a rate so low that any other trial is better."""
    usual = {"epochs": 3, "batch_size": 16, "best_metric": ["slots", "slots.accuracy"]}
    job = tiny.job(folder, **{**usual, "learning_rate": 1e-4, **trainer})
    del job["tasks"]["reviews"]
    job["backbone"]["layers"] = 1
    (folder / "meddler.py").write_text(MEDDLER)
    job["trainer"] |= {"save_every": 4, "callbacks": [{"type": "meddler.py:Meddler"}]}
    Path(folder, "job.yaml").write_text(json.dumps(job).replace(f"{folder}/", "./"))
    return folder / "job.yaml"


def tune(job, *arguments):
    outcome = tiny.cli("tune", job, *arguments, "--json")
    assert outcome.status == 0, outcome.stderr
    return json.loads(outcome.stdout)


def refusal(job, *arguments):
    outcome = tiny.cli("tune", job, *arguments)
    assert outcome.status == 2, outcome.stderr
    return outcome.stderr


def outcomes(study):
    return [(one["values"], one["state"], one["score"], one["curve"]) for one in study["trials"]]


def weights_in(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.safetensors"))


def assert_same_model(one, other):
    ours, theirs = (load_file(run / "model" / "model.safetensors") for run in (one, other))
    assert ours.keys() == theirs.keys()
    for name in theirs:
        np.testing.assert_array_equal(ours[name], theirs[name], err_msg=name)


def assert_the_job_makes_the_model(folder):
    assert weights_in(folder) == ["model/model.safetensors"]
    results = palm.train(folder / "job.yaml")
    assert_same_model(folder / "run", folder)
    return results


@pytest.fixture(scope="module")
def studied(tmp_path_factory):
    folder = tmp_path_factory.mktemp("studied")
    return folder, tune(write_job(folder), RATES, "--trials", 3)


@pytest.fixture
def copy(studied, tmp_path):
    return Path(shutil.copytree(studied[0], tmp_path / "moved"))


def test_the_best_job_and_model_are_kept_beside_a_run(studied, copy):
    study, folder = studied[1], copy / "run" / "tune"
    scores = [trial["score"] for trial in study["trials"]]
    assert study["best"] == np.argmax(scores) != 0
    results = assert_the_job_makes_the_model(folder)
    assert results["dev"] == study["trials"][study["best"]]["dev"]
    assert results["test"].keys() == {"intent", "slots"}

    before = sorted(folder.rglob("*"))
    dev = palm.train(copy / "job.yaml")["dev"]
    assert scores[0] == pytest.approx((dev["slots"]["accuracy"] + dev["slots"]["f1"]) / 2)
    assert study["gain"] == pytest.approx(max(scores) - scores[0])
    palm.train(copy / "job.yaml", *study["trials"][study["best"]]["overrides"], overwrite=True)
    assert_same_model(copy / "run", folder)
    assert sorted(folder.rglob("*")) == before


def test_a_study_goes_on_without_reading_test(studied, copy):
    (copy / "test.jsonl").write_bytes(b"\0 no rows")
    outcome = tiny.cli("tune", copy / "job.yaml", RATES, "--trials", 3)
    assert "Training" not in outcome.stderr
    assert "has 3 trials already" in outcome.stderr
    assert f"{studied[1]['trials'][2]['score']:.4f}" in outcome.stdout
    assert "noise of" in outcome.stderr
    longer = tune(copy / "job.yaml", RATES, "--minutes", 1e-9)
    assert outcomes(longer)[:-1] == outcomes(studied[1])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_study_ends_as_one_that_was_not(studied, tmp_path, number):
    job, folder = write_job(tmp_path), tmp_path / "run" / "tune"
    (tmp_path / f"signal-{int(number)}").touch()
    command = ["tune", str(job), RATES, "--trials", "3"]
    if number == signal.SIGINT:
        assert tiny.cli(*command).status == 130
    else:
        assert subprocess.run([sys.executable, "-m", "palm", *command]).returncode == -9
        with (folder / "journal.jsonl").open("a") as journal:
            journal.write('{"op_code":8,"wor')
    assert "unfinished" in text(body(folder))
    outcome = tiny.cli(*command, "--json")
    assert f"step-{5 if number == signal.SIGINT else 4}" in outcome.stderr
    assert outcomes(json.loads(outcome.stdout)) == outcomes(studied[1])
    assert weights_in(folder) == ["model/model.safetensors"]
    assert_same_model(folder, studied[0] / "run" / "tune")


@pytest.mark.parametrize("step", ["writing_folder", "write_text", "remove"])
def test_a_stop_while_the_best_is_replaced_leaves_no_wrong_pair(tmp_path, monkeypatch, step):
    from palm.tools.tune import folder as module

    job, folder = write_job(tmp_path), tmp_path / "run" / "tune"
    tune(job, RATES, "--trials", 1)
    usual = getattr(module, step)

    def stopping(*arguments):
        if (folder / "trials" / "1").exists():
            raise SystemExit(9)
        return usual(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(module, step, stopping)
        assert tiny.cli("tune", job, RATES, "--trials", 2).status == 9
    assert (folder / "job.yaml").exists() == (step == "remove")
    assert palm.load(folder).predict(["fly"])
    assert tune(job, RATES, "--trials", 2)["best"] == 1
    assert_the_job_makes_the_model(folder)


def test_a_full_disk_fails_no_trial_and_its_advice_works(studied, tmp_path, monkeypatch):
    job = write_job(tmp_path)
    with monkeypatch.context() as patch:
        full = Mock(side_effect=OSError(28, "No space left on device"))
        patch.setattr("palm.training.run.checkpoints.write_tree", full)
        said = refusal(job, RATES)
    assert "No space left" in said and "The same command" in said and "--resume" not in said
    assert outcomes(tune(job, RATES, "--trials", 1)) == outcomes(studied[1])[:1]


def test_two_processes_share_a_study(tmp_path):
    job = write_job(tmp_path)
    (tmp_path / "meet").touch()
    command = ["tune", str(job), RATES, "--trials", "5"]
    with subprocess.Popen([sys.executable, "-m", "palm", *command]) as other:
        assert tiny.cli(*command).status == 0
    assert other.returncode == 0
    assert len(list(tmp_path.glob("here-*"))) == 2
    study = json.loads((tmp_path / "run/tune/trials.json").read_text())
    assert len({str(trial["values"]) for trial in study["trials"]}) == len(study["trials"]) == 5
    assert {trial["state"] for trial in study["trials"]} <= {"done", "pruned"}
    dev = assert_the_job_makes_the_model(tmp_path / "run" / "tune")["dev"]
    assert dev == max(study["trials"], key=lambda trial: trial["score"])["dev"]


def test_a_living_trial_is_left_alone_and_one_that_keeps_dying_fails(tmp_path, monkeypatch):
    from palm.tools.tune import search
    from palm.tools.tune.folder import StudyFolder

    job = write_job(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(search, "_train", lambda *_: sys.exit(9))
        assert [tiny.cli("tune", job, RATES).status for _ in range(3)] == [9] * 3
    lock = StudyFolder(tmp_path / "run").hold(0)
    assert tune(job, RATES, "--trials", 1)["trials"][0]["state"] == "unfinished"
    assert "Another process is tuning" in refusal(job, RATES, "--overwrite")
    lock.release()
    study = tune(job, RATES, "--trials", 2)
    assert "died 3 times" in study["trials"][0]["error"]
    assert (study["best"], study["gain"]) == (1, None)


def test_a_poor_trial_is_pruned_at_the_same_share_of_another_length(tmp_path, monkeypatch):
    from palm.tools.tune.study import Study

    keys = ("trainer.learning_rate", "trainer.epochs")
    planned = [dict(zip(keys, v, strict=True)) for v in [(0.01, 2), (0.01, 6), (1e-9, 9)]]
    monkeypatch.setattr(Study, "_propose", lambda *_: planned.pop(0))
    job = write_job(tmp_path, learning_rate=0.01, head_learning_rate=0)
    study = tune(job, f"{keys[0]}=1e-9..0.1", f"{keys[1]}=2..9", "--trials", 4)
    *done, pruned = study["trials"]
    assert [[at for at, _ in trial["curve"]] for trial in done] == [[1 / 3, 2 / 3, 1]] * 3
    assert pruned["state"] == "pruned"
    assert pruned["steps"] == round(36 * pruned["curve"][-1][0]) < 36
    assert weights_in(tmp_path / "run" / "tune") == ["model/model.safetensors"]


def test_an_error_is_lowered_on_held_out_rows_and_choices_run_out(tmp_path):
    job = write_job(tmp_path, best_metric="stars.rmse", keep_model="last")
    plain = ["tasks.travel.heads={stars: {type: regress, label: stars}}", "tasks.travel.dev=0.3"]
    study = tune(job, *plain, "trainer.optimizer=adamw,sgd", "trainer.learning_rate=1e-4,1e-2")
    errors = [trial["dev"]["stars"]["rmse"] for trial in study["trials"] if trial["dev"]]
    assert len({str(trial["values"]) for trial in study["trials"]}) == len(study["trials"]) == 4
    assert study["trials"][study["best"]]["score"] == min(errors) < errors[0]
    assert study["gain"] == pytest.approx(errors[0] - min(errors))
    assert "lower is better" in text(body(tmp_path / "run" / "tune"))
    assert_the_job_makes_the_model(tmp_path / "run" / "tune")


@pytest.mark.parametrize("width", [56, 80])
def test_the_table_keeps_numbers_whole_and_a_head_without_dev_is_named(
    tmp_path, monkeypatch, width
):
    monkeypatch.setattr(terminal.stdout, "_width", width)
    job = tiny.write_job(tmp_path, tiny.job(tmp_path, batch_size=64, learning_rate=0.000125))
    outcome = tiny.cli("tune", job, "tasks.reviews.dev=null", "--trials", 1)
    assert "not judged on mood" in outcome.stderr
    assert max(map(len, outcome.stdout.splitlines())) <= width
    assert "0.000125" in outcome.stdout
    assert ("settings" in outcome.stdout) == (width < 80)


def test_failed_trials_are_recorded_as_text(tmp_path):
    job, folder = write_job(tmp_path), tmp_path / "run" / "tune"
    fails = f"trainer.callbacks.0.fails=null,{json.dumps(MARKUP)}"
    study = tune(job, "trainer.learning_rate=1e-4,1e30", fails)
    assert [trial["state"] for trial in study["trials"]] == ["done", *["failed"] * 3]
    reasons = [reason for _, reason in rows(cards(folder)["Failures"])]
    assert sum("learning rate" in reason for reason in reasons) == 1
    assert sum(MARKUP in row for row in rows(cards(folder)["All trials"])) == 2
    assert "No trial has beaten" in text(cards(folder)["Result"])
    assert weights_in(folder) == ["model/model.safetensors"]
    said = refusal(job, "trainer.callbacks.0.fails=always", "--overwrite", "--minutes", 60)
    assert "5 trials in a row" in said
    assert "Every trial has failed" in said


def test_a_changed_study_is_refused_and_overwriting_spares_the_users_files(copy):
    job, folder = copy / "job.yaml", copy / "run" / "tune"
    assert "trainer.seed: was 0, is 1" in refusal(job, RATES, "trainer.seed=1")
    assert "trainer.learning_rate=0.003..0.03:log" in refusal(job)
    assert "trainer.batch_size: was 16, is 8" in refusal(job, RATES, "trainer.batch_size=null")
    tiny.write_rows(copy / "dev.jsonl", tiny.rows(12))
    (copy / "meddler.py").write_text(MEDDLER + "\n")
    said = refusal(job, RATES)
    assert "tasks.travel.dev: the file's content differs" in said
    assert "meddler.py: the file's content differs" in said

    theirs = [folder / name for name in ("notes.txt", "model/notes.txt", "trials/2/notes.txt")]
    for file in [*theirs, folder / "job.yaml"]:
        file.write_text("mine")
    assert len(tune(job, "--trials", 1, "--overwrite")["trials"]) == 1
    assert {file.read_text() for file in [*theirs, folder / "job.edited-1.yaml"]} == {"mine"}
    assert not (folder / "trials" / "1").exists()
    assert_the_job_makes_the_model(folder)


def test_a_refusal_gives_ranges_to_paste_and_covers_the_files_among_them(tmp_path):
    job, more = write_job(tmp_path), tiny.write_rows(tmp_path / "more rows.jsonl", tiny.rows(70))
    ranges = [f"tasks.travel.train={tmp_path / 'train.jsonl'},{more}", "trainer.average=null,ema"]
    tune(job, *ranges, "--trials", 1)
    pasted = shlex.split(refusal(job).splitlines()[-2])
    assert len(tune(job, *pasted, "--trials", 1)["trials"]) == 1
    tiny.write_rows(more, tiny.rows(71))
    assert "more rows.jsonl: the file's content differs" in refusal(job, *ranges)


@pytest.mark.parametrize("name", ["study.json", "journal.jsonl"])
def test_a_damaged_study_is_refused_until_it_is_overwritten(copy, name):
    (copy / "run" / "tune" / name).write_text("{]\n{}\n")
    assert f"{name} is damaged" in refusal(copy / "job.yaml", RATES)
    assert tune(copy / "job.yaml", "--trials", 1, "--overwrite")["best"] == 0


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["tasks.travel.dev=null", "trainer.best_metric=null"], "hold rows out with `dev: 0.2`"),
        (["trainer.steps=0"], "nothing is trained"),
        (["tasks.travel.private_layers=0..5"], "tasks.travel.private_layers=5: "),
        (["--trials", 2, "--minutes", 2], "not both"),
        (["--minutes", "nan"], "above 0"),
    ],
)
def test_a_mistake_comes_before_anything_is_written(tmp_path, arguments, said):
    assert said in refusal(write_job(tmp_path), *arguments)
    assert not (tmp_path / "run").exists()


def test_what_is_not_the_studys_is_not_replaced(copy):
    folder = copy / "run" / "tune"
    for backbone in (folder / "model", f"some/encoder,{folder / 'model'}"):
        said = refusal(copy / "job.yaml", f"backbone={backbone}", "--overwrite")
        assert "where tuning would replace it" in said
    (folder / "study.json").unlink()
    assert "may not be a study's" in refusal(copy / "job.yaml", "--overwrite")
    (folder / "model").symlink_to((folder / "model").rename(copy / "deployed"))
    assert "is a link" in refusal(copy / "job.yaml")


def test_without_optuna_the_extra_is_named_and_the_page_still_works(copy, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert "`tune` extra" in refusal(copy / "job.yaml")
    assert len(rows(cards(copy / "run" / "tune")["All trials"])) == 3
    trial = copy / "run" / "tune" / "trials" / "0"
    page = Path(tiny.cli("report", trial, copy / "run" / "tune").stdout.strip())
    assert "learning_<wbr/>rate" in page.read_text()

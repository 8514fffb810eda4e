import logging
import shutil
import signal
import subprocess
import sys

import pytest

import palm
from palm.datasets.dataset import Dataset
from palm.training.run.signals import Interrupted
from tests import tiny
from tests.training import durable
from tests.training.durable import STEPS, After, crash, outcome


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    palm.train(durable.job(folder))
    return folder / "run"


@pytest.fixture(scope="module")
def _crashed(tmp_path_factory):
    return crash(durable.job(tmp_path_factory.mktemp("crashed")), 9).parent


@pytest.fixture
def crashed(_crashed, tmp_path):
    """The job of a run that ended at step 9, past its checkpoint and its best model, and moved."""
    return durable.job(shutil.copytree(_crashed, tmp_path / "moved"))


def test_a_new_process_resumes_bit_for_bit(unbroken, crashed, tmp_path):
    path = tiny.write_job(tmp_path, crashed)
    command = [sys.executable, "-m", "palm", "train", path, "--resume"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert "checkpoints/step-5." in done.stderr and "fused kernels" in done.stderr
    # So short a run finds no entity to calibrate on, and beats no baseline.
    expected = map(done.stderr.count, ("uncalibrated", "learned nothing", "never gives"))
    assert done.stderr.count("warning") == sum(expected)
    assert outcome(crashed["output"]) == outcome(unbroken)

    updates = [record for record in durable.records(crashed["output"]) if "task" in record]
    assert [record["step"] for record in updates] == list(range(1, STEPS + 1))
    # At the checkpoint, two tasks were in mid-epoch and the third had not yet stepped.
    assert {record["task"] for record in updates[:5]} == {"travel", "words"}
    assert "reviews" in {record["task"] for record in updates[5:]}


def test_resuming_seeks(crashed, monkeypatch):
    made, batches = [], Dataset.batches
    monkeypatch.setattr(
        Dataset, "batches", lambda *a, **k: made.append(k["limit"]) or batches(*a, **k)
    )
    watcher = After(None)
    palm.train(crashed, resume=True, callbacks=[watcher])
    assert watcher.steps == list(range(6, STEPS + 1))
    # Before a model is kept, it is tried on a smaller batch.
    assert made.count(crashed["trainer"]["batch_size"]) == STEPS - 5


def test_signals_save_first_and_the_run_goes_on_exactly(tmp_path):
    window = {"type": "window", "minimum": 3, "maximum": 4}
    settings = {"average": window, "accumulate": 2, "batch_size": 4, "optimizer": "sgd"}
    settings |= {"kernels": "plain", "save_every": None, "keep_model": "last", "steps": 12}
    palm.train(durable.job(tmp_path / "unbroken", **settings))
    job = durable.job(tmp_path, **settings)
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    for step, number in {
        1: signal.SIGINT,
        4: signal.SIGHUP,
        8: signal.SIGTERM,
        12: signal.SIGINT,
    }.items():
        sender = After(step, lambda _, number=number: signal.raise_signal(number))
        with pytest.raises(Interrupted, match=f"{number.name}: saved step {step}. Continue with"):
            palm.train(job, resume=True, callbacks=[sender])
        assert durable.checkpoints(job["output"])[-1] == step
    palm.train(job, resume=True)
    assert outcome(job["output"]) == outcome(tmp_path / "unbroken/run")
    assert handlers == [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]


def test_a_second_ctrl_c_does_not_wait(tmp_path):
    twice = After(1, lambda _: [signal.raise_signal(signal.SIGINT) for _ in range(2)])
    with pytest.raises(KeyboardInterrupt) as caught:
        palm.train(tiny.job(tmp_path), callbacks=[twice])
    assert not isinstance(caught.value, Interrupted)


def test_a_signal_after_the_last_update_lets_the_run_finish(tmp_path):
    class Late(palm.Callback):
        def on_end(self, trainer, results):
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(Interrupted, match="SIGTERM: the run has finished"):
        palm.train(tiny.job(tmp_path, steps=2), callbacks=[Late()])
    assert outcome(tmp_path / "run")[1]["steps"] == 2


def test_with_no_checkpoint_the_run_starts_afresh(unbroken, tmp_path, caplog):
    job = durable.job(tmp_path)
    crash(job, 4, resume=True)
    with caplog.at_level(logging.INFO, "palm"):
        palm.train(job, resume=True)
    assert "has no checkpoint yet, so the run starts afresh" in caplog.text
    assert outcome(job["output"]) == outcome(unbroken)


def test_a_finished_run_is_left_as_it_is(unbroken, tmp_path):
    job = durable.job(shutil.copytree(unbroken.parent, tmp_path / "copy"))
    watcher = After(None)
    assert palm.train(job, resume=True, callbacks=[watcher])["steps"] == STEPS
    assert watcher.steps == []
    assert outcome(job["output"]) == outcome(unbroken)
    with pytest.raises(palm.PalmError, match=r"trainer\.steps: was 22, is 30"):
        palm.train(job, "trainer.steps=30", resume=True)


def test_patience_is_remembered(tmp_path):
    rates = {"learning_rate": 0.0, "head_learning_rate": 0.0}
    job = tiny.job(tmp_path, **rates, eval_every=1, patience=3, save_every=1)
    crash(job, 4)
    assert palm.train(job, resume=True)["steps"] == 4


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (("train.jsonl", '"rome"', '"oslo"'), "tasks.travel.train: the file's content differs"),
        (("dev.jsonl", '"good"', '"bad"'), "tasks.travel.dev: the file's content differs"),
        (("vocab.txt", "fly\neat", "eat\nfly"), "tokenizer: the file's content differs"),
        (
            "tasks.reviews.heads.mood.labels=[positive, negative]",
            "mood.labels: was ['negative', 'positive'], is ['positive', 'negative']",
        ),
        ("trainer.batch_size=4", "trainer.batch_size: was 8, is 4"),
        (None, "order: was [['travel', 'intent', 'slots'], "),
    ],
)
def test_a_changed_job_is_refused_with_the_reason(crashed, tmp_path, change, reason):
    before = durable.records(crashed["output"])
    if isinstance(change, tuple):
        path = tmp_path / "moved" / change[0]
        path.write_text(path.read_text().replace(*change[1:], 1))
    elif change is None:
        crashed["tasks"] = dict(reversed(crashed["tasks"].items()))
    with pytest.raises(palm.PalmError, match="cannot be resumed") as caught:
        palm.train(crashed, *[change] * isinstance(change, str), resume=True)
    assert reason in str(caught.value)
    assert durable.records(crashed["output"]) == before


def test_other_arithmetic_is_allowed_with_a_warning(crashed, caplog):
    results = palm.train(crashed, "trainer.kernels=plain", "trainer.log_every=7", resume=True)
    assert results["steps"] == STEPS
    assert "will differ from an unbroken one: kernels was fused, is plain" in caplog.text

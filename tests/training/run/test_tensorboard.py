import json
import struct
import sys

import pytest
from tensorboardX.proto.event_pb2 import Event

import palm
from palm.training.run.tensorboard import TensorBoard
from tests import tiny


class Cut(palm.Callback):
    def after_update(self, trainer, update):
        if update.step == 7:
            raise InterruptedError


def scalars(run):
    """Each record is a length, its checksum, an event and its checksum."""
    found = {}
    for file in sorted((run / "tensorboard").iterdir()):
        data = file.read_bytes()
        while data:
            (size,) = struct.unpack_from("<Q", data)
            event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
            for value in event.summary.value:
                found.setdefault(value.tag, []).append((event.step, value.simple_value))
    return found


def fit(folder, *callbacks, resume=False):
    task = tiny.task(folder, dev=folder / "dev.jsonl", test=folder / "test.jsonl")
    settings = {"steps": 8, "batch_size": 8, "log_every": 1, "eval_every": 2, "save_every": 3}
    callbacks = [TensorBoard(folder / "run"), *callbacks]
    trainer = palm.Trainer(
        tiny.backbone(), task, callbacks=callbacks, keep_checkpoints=2, **settings
    )
    return trainer.fit(folder / "run", resume=resume)


def test_events_follow_the_log_and_hold_no_step_twice_after_a_resume(tmp_path):
    run = tmp_path / "run"
    with pytest.raises(InterruptedError):
        fit(tmp_path, Cut())
    assert [step for step, _ in scalars(run)["loss/travel"]] == [1, 2, 3, 4, 5, 6]
    next(run.glob("checkpoints/step-*6")).rename(tmp_path / "lost")
    results = fit(tmp_path, resume=True)
    found = scalars(run)
    log = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    losses = [(r["step"], pytest.approx(r["losses"]["slots"])) for r in log if "loss" in r]
    assert found["losses/slots"] == losses
    assert [step for step, _ in found["learning_rate"]] == [1, 2, 3, 4, 5, 6, 7, 8]
    assert [step for step, _ in found["dev/slots/f1"]] == [2, 4, 6, 8]
    accuracy = pytest.approx(results["test"]["intent"]["accuracy"])
    assert found["test/intent/accuracy"] == [(results["model_step"], accuracy)]


def test_the_job_key(tmp_path):
    palm.train(tiny.job(tmp_path, steps=2, tensorboard=True))
    assert "dev/mood/accuracy" in scalars(tmp_path / "run")


def test_a_missing_extra_fails_before_training(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    with pytest.raises(palm.PalmError, match=r"pip install tensorboardX"):
        palm.train(tiny.job(tmp_path, tensorboard=True))
    assert not (tmp_path / "run").exists()

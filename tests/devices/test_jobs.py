"""Whole jobs on the stand-in. It computes by the CPU's kernels, so every bit must be the CPU's."""

import json
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file

import palm
from palm import runtime
from palm.export import verification
from palm.runtime import paddle
from palm.tools.check import device as device_check
from tests import structures, tiny
from tests.export.bundles import ROWS, close_to, job_of_every_head
from tests.serving import running
from tests.training import durable
from tests.training.as_worker import exact_job
from tests.training.rig import assert_close, moved, record

pytestmark = [pytest.mark.device, pytest.mark.usefixtures("stand_in")]

DEVICES = ("cpu", "standin:1")
TEXTS = [row["text"] for row in tiny.rows(6, seed=7)]


def weights(folder):
    return load_file(next(folder.rglob("model.safetensors")))


def every_head(folder, device):
    job = job_of_every_head(folder)
    tree = structures.job(folder / "trees")["tasks"]["travel"]
    job["tasks"]["trees"] = tree | {"heads": {h: tree["heads"][h] for h in ("facts", "tree")}}
    job["trainer"] = {"epochs": 1, "batch_size": 10, "learning_rate": 3e-3, "average": "ema"}
    job["trainer"] |= {"device": device, "kernels": "plain", "save_every": 8, "log_every": 1}
    return job


@pytest.fixture(scope="module")
def runs(library, tmp_path_factory):
    """By device, a run of every kind of head."""
    folders = {device: tmp_path_factory.mktemp("every") for device in DEVICES}
    for device, folder in folders.items():
        palm.train(every_head(folder, device))
    return {device: folder / "run" for device, folder in folders.items()}


def test_the_host_cannot_read_its_memory():
    script = (
        "import ctypes; from palm.runtime import paddle; tensor = paddle.ones([1]); "
        "print(tensor.item(), flush=True); ctypes.string_at(tensor.data_ptr(), 4)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout.split()[0], done.returncode < 0) == ("1.0", True)


def test_auto_takes_the_accelerator_and_stays_on_its_card():
    assert [runtime.set_device(name) for name in ("cpu", "auto", "standin:1", "auto")] == [
        *("cpu", "standin:0", "standin:1", "standin:1")
    ]
    with pytest.raises(palm.PalmError, match="Use one of: auto, cpu, standin:0, standin:1"):
        runtime.set_device("standin:2")


def test_every_head_ends_on_the_weights_of_the_cpu(runs):
    trained = {line["task"] for line in durable.records(runs["standin:1"]) if "task" in line}
    assert len(trained) == 9
    np.testing.assert_equal(*(weights(run / "model") for run in runs.values()))


def test_it_resumes_exactly(runs, tmp_path):
    job = every_head(tmp_path, "standin:1")
    durable.crash(job, 10)
    palm.train(job, resume=True)
    np.testing.assert_equal(weights(tmp_path / "run/model"), weights(runs["cpu"] / "model"))


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_other_families_accumulate_as_on_the_cpu(tmp_path, family):
    def train(device):
        runtime.set_device("cpu")
        backbone, settings = tiny.backbone(**tiny.FAMILIES[family]), {"steps": 2, "accumulate": 2}
        return record(tiny.task(tmp_path), backbone, device=device, kernels="plain", **settings)

    np.testing.assert_equal(*(train(device).weights[-1] for device in DEVICES))


def test_a_static_program_trains_as_an_eager_one(tmp_path):
    eager, static = (
        record(tiny.task(tmp_path), tiny.backbone(layers=1), static=static).gradients[0]
        for static in (False, True)
    )
    assert_close(static, eager, 1e-5)


def merging_job(folder, encoder, **trainer):
    job = exact_job(folder, "sgd") | {"backbone": {"pretrained": str(encoder)}}
    job["trainer"] |= {"kernels": "plain", "average": "ema", **trainer}
    return job


@pytest.fixture(scope="module")
def encoder(library, tmp_path_factory):
    """Only a pretrained one is merged."""
    palm.train(job := exact_job(tmp_path_factory.mktemp("encoder"), "sgd"), "trainer.device=cpu")
    return job["output"]


def stages(run):
    return {line.get("stage") for line in durable.records(run)}


def test_lone_models_are_merged_as_on_the_cpu(encoder, tmp_path):
    for device in DEVICES:
        palm.train(merging_job(tmp_path / device, encoder, device=device))
        assert "all tasks in one encoder" in stages(tmp_path / device / "run")
    np.testing.assert_equal(*(weights(tmp_path / device / "run/model") for device in DEVICES))


def test_long_texts_are_pooled_as_on_the_cpu(tmp_path):
    rows = tiny.rows(16)
    rows = [row | {"text": " ".join([row["text"]] * (1 + at % 5))} for at, row in enumerate(rows)]
    heads = {"mood": {"type": "classify", "label": "mood"}}
    heads |= {
        "stars": {"type": "regress", "label": "stars"},
        "near": {"type": "embed", "label": "mood"},
    }
    task = {"train": tiny.write_rows(tmp_path / "long.jsonl", rows), "heads": heads}
    task["reader"] = {"text": "text", "max_length": 12}
    for name, device, cut in [*((one, one, False) for one in DEVICES), ("cut", "cpu", True)]:
        task["reader"]["truncate"] = cut
        job = tiny.job(tmp_path / name, steps=3, device=device, kernels="plain")
        palm.train(job | {"tasks": {"long": task}})
    cpu, device, cut = (weights(tmp_path / name / "run/model") for name in (*DEVICES, "cut"))
    np.testing.assert_equal(device, cpu)
    assert moved(cut, cpu), "The later windows count."
    texts = [row["text"] for row in rows]
    ours, theirs = (palm.load(tmp_path / "cpu/run", device=one).predict(texts) for one in DEVICES)
    assert ours == close_to(theirs)


def test_it_extends(runs, tmp_path):
    task = {"train": tiny.write_files(tmp_path) / "train.jsonl", "private_layers": 1}
    task["heads"] = {"rating": {"type": "regress", "label": "stars"}}
    for device in DEVICES:
        trainer = {"steps": 3, "device": device, "kernels": "plain"}
        job = {"extend": runs["cpu"], "output": tmp_path / device, "tasks": {"new": task}}
        palm.train(job | {"trainer": trainer})
    np.testing.assert_equal(*(weights(tmp_path / device / "model") for device in DEVICES))


def test_it_shrinks(tmp_path, monkeypatch):
    monkeypatch.setattr("palm.kernels._fused", lambda: palm.kernels.choose_kernels("plain"))
    palm.train(job := tiny.job(tmp_path, device="cpu", steps=4))
    for device in DEVICES:
        flags = "--max-drop", 1000, "--epochs", 0.2, "--device", device
        outcome = tiny.cli("shrink", job["output"], tmp_path / device, *flags)
        assert outcome.status == 0, outcome.stderr
    np.testing.assert_equal(*(weights(tmp_path / device) for device in DEVICES))


def answers(model, device):
    predictor = palm.load(model, device=device)
    return [predictor.predict(TEXTS, task=task) for task in ("words", "text", "masks", "trees")] + [
        predictor.predict(ROWS[4:5], task="pairs"),
        predictor.predict(ROWS[5:], task="questions"),
    ]


def test_it_predicts(runs):
    assert answers(runs["cpu"], "standin:1") == close_to(answers(runs["cpu"], "cpu"))


@pytest.mark.parametrize("format", ["paddle", "onnx"])
def test_an_export_is_verified_on_the_cpu(runs, tmp_path, monkeypatch, format):
    verified_on, outputs = [], verification._outputs
    monkeypatch.setattr(
        verification,
        "_outputs",
        lambda *given: verified_on.append(paddle.get_device()) or outputs(*given),
    )
    palm.export_model(runs["standin:1"], tmp_path, format=format)
    assert (verified_on, paddle.get_device()) == (["cpu"], "standin:0")
    assert answers(tmp_path, "auto") == close_to(answers(runs["cpu"], "cpu"))


def test_a_paddle_bundle_and_a_run_are_served_from_the_device(tmp_path, allow):
    palm.train(job := tiny.job(tmp_path, steps=2) | {"export": {"format": "paddle"}})
    expected = close_to(palm.load(job["output"], device="cpu").predict(TEXTS))
    allow()
    assert palm.load(tmp_path / "run/bundle", device="standin:1").predict(TEXTS) == expected
    assert allow() > 0
    for model, flags in [("run", []), ("run/bundle", ["--device", "standin:1"])]:
        with running.process(tmp_path / model, tmp_path / "log", *flags) as server:
            assert server({"inputs": TEXTS}) == (200, {"predictions": expected})


def test_two_workers_add_up_through_the_device(tmp_path):
    jobs = [exact_job(tmp_path / name, "sgd") for name in ("one", "two")]
    palm.train(jobs[0], "trainer.device=cpu")
    command = [sys.executable, "-m", "palm", "train", tiny.write_job(tmp_path, jobs[1])]
    flags = ["trainer.shard=true", "--workers", "2"]
    done = subprocess.run([*command, *flags], capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    assert "on standin:0" in done.stderr
    one, two = (weights(tmp_path / name / "run/model") for name in ("one", "two"))
    for name in one:
        np.testing.assert_allclose(two[name], one[name], atol=1e-5, err_msg=name)


def test_check_proves_the_device_with_a_job(tmp_path):
    job = tiny.write_job(tmp_path, tiny.job(tmp_path))
    outcome = tiny.cli("check", job, "--device", "standin:1", "--json")
    found = json.loads(outcome.stdout)
    assert (outcome.status, list(found["tasks"])) == (0, ["travel", "reviews"])
    [trial] = found["device"].pop("trials")
    assert found["device"] == {"device": "standin:1", "precision": "fp32", "passed": True}
    assert trial["gap"] == 0 and trial["tokens_per_second"] > 0


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("gelu", lambda x: x * 1.3),
        ("gelu", lambda x: x * float("nan")),
        ("softmax", lambda x: x * 2),
        ("softmax", lambda x: x.detach() + x * 0),
    ],
    ids=["activation", "not finite", "attention's scores", "attention's gradient"],
)
def test_check_fails_a_device_that_computes_wrongly(monkeypatch, name, spoil):
    """Even by the limit of half precision."""
    right = getattr(paddle.nn.functional, name)
    monkeypatch.setitem(device_check._SETTINGS, "batch_size", 4)
    monkeypatch.setattr(device_check, "_MOST_FULL_GAP", device_check._MOST_HALF_GAP)
    monkeypatch.setattr(
        paddle.nn.functional, name, lambda x: right(x if runtime.on_cpu() else spoil(x))
    )
    outcome = tiny.cli("check", "--device", "standin")
    assert (outcome.status, "Set trainer.device: cpu" in outcome.stderr) == (1, True)

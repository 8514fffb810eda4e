"""Two real workers on loopback. Each wait is bounded, so that a hang fails instead."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import palm
from palm.cli import launch
from palm.config.machine import usable_cores
from palm.model.trees import read_tree
from palm.training.parallel.channel import (
    TOKEN_BYTES,
    Channel,
    WorkerLostError,
    free_port,
    reserved_port,
)
from palm.training.run.folder import RunFolder
from tests import tiny
from tests.export.bundles import close_to
from tests.training import durable
from tests.training.as_worker import exact_job, static_job

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

ROOT = Path(__file__).parents[3]
SECONDS = 240


@pytest.fixture(scope="module")
def port():
    with reserved_port() as reserved:
        yield reserved


@pytest.fixture(scope="module")
def pair(tmp_path_factory, port):
    """The folder in which two workers, with no launcher to watch them, ran as_worker.py."""
    root = tmp_path_factory.mktemp("pair")
    command = [sys.executable, "-m", "tests.training.as_worker", root]
    workers = [
        subprocess.Popen(
            command, cwd=ROOT, env=launch._environment(rank, 2, port) | {"PALM_THREADS": ""}
        )
        for rank in range(2)
    ]
    try:
        assert [worker.wait(SECONDS) for worker in workers] == [0, -signal.SIGKILL]
    finally:
        for worker in workers:
            worker.kill()
    return root


@pytest.fixture(scope="module")
def seen(pair):
    return [json.loads((pair / f"{rank}.json").read_text()) for rank in range(2)]


@pytest.mark.parametrize(("optimizer", "tolerance"), [("sgd", 1e-5), ("adamw", 1e-4)])
def test_two_workers_train_as_one_does(pair, seen, tmp_path, optimizer, tolerance):
    alone = palm.train(exact_job(tmp_path, optimizer))
    runs = tmp_path / "run", pair / "0" / optimizer / "run"
    one, two = (read_tree(run / "model/model.safetensors") for run in runs)
    for name, weights in one.items():
        np.testing.assert_allclose(two[name], weights, atol=tolerance, rtol=0, err_msg=name)
    logs = [[record for record in durable.records(run) if "task" in record] for run in runs]
    for key in ("loss", "gradient_norm"):
        assert [r[key] for r in logs[1]] == pytest.approx([r[key] for r in logs[0]], rel=1e-4)
    assert {len(r["losses"]) for r in logs[1] if r["task"] == "travel"} == {1, 2}

    leader, other = (of_rank[optimizer] for of_rank in seen)
    assert leader["tasks"] == other["tasks"] == [record["task"] for record in logs[0]]
    assert (leader["rows"], other["rows"]) == (8 * 4 + 1, 8 * 3)
    assert leader["weights"] == other["weights"]
    for results in (leader["results"], other["results"]):
        assert results["workers"] == 2
        for key in ("steps", "dev", "test", "dev_by_group"):
            assert results[key] == close_to(alone[key])
        assert sum(group["rows"] for group in results["dev_by_group"]["mood"].values()) == 21


def test_gradients_travel_in_few_pieces(seen):
    assert len(seen[0]["adamw"]["all_reduce"]) == seen[0]["adamw"]["results"]["steps"]


def test_buckets_leave_during_the_backward_pass(seen):
    leader = seen[0]["sgd"]
    buckets = [shape for shape in leader["all_reduce"] if len(shape) == 1]
    assert sum(leader["finish"]) == len(buckets) > 4 * leader["results"]["steps"]


def test_only_a_word_table_s_rows_in_use_are_sent_even_if_sharded(seen):
    sent, table = seen[0]["cramped"], [len(tiny.VOCABULARY), 32]
    rows = [shape[0] for shape in sent["all_reduce"] if len(shape) == 2]
    assert len(rows) == len(sent["finish"]) and max(rows) < table[0]
    assert [32, 96] in sent["broadcast"] and table not in sent["broadcast"]


def test_one_worker_may_run_out_of_memory(pair):
    one, two = (
        read_tree(pair / f"0/{run}/run/model/model.safetensors") for run in ("sgd", "cramped")
    )
    for name, weights in one.items():
        np.testing.assert_allclose(two[name], weights, atol=1e-5, rtol=0, err_msg=name)


def test_resuming_is_exact_and_only_the_leader_needs_the_folder(pair):
    assert durable.outcome(pair / "0/resumed/run") == durable.outcome(pair / "0/unbroken/run")
    assert list(pair.glob("1/*/vocab.txt")) and not list(pair.glob("1/*/run"))


@pytest.mark.parametrize(("ours", "theirs"), [("sharded", "unbroken"), ("sharded_rows", "adamw")])
def test_a_sharded_run_ends_as_an_unsharded_one_does(pair, ours, theirs):
    assert durable.outcome(pair / "0" / ours / "run") == durable.outcome(
        pair / "0" / theirs / "run"
    )


def test_each_worker_holds_about_half_of_a_sharded_state(seen):
    for first, second in zip(*(of_rank["holds"] for of_rank in seen), strict=True):
        assert not first.keys() & second.keys()
        assert sum(first.values()) == pytest.approx(sum(second.values()), rel=0.2)


def test_a_sharded_checkpoint_holds_all_that_an_unsharded_one_does(pair):
    ours, theirs = (
        load_file(pair / "0" / run / "run/checkpoints/step-20/state.safetensors")
        for run in ("sharded", "unbroken")
    )
    np.testing.assert_equal(ours, theirs)


def test_static_programs_resume_on_two_workers_and_train_as_one_eager_process(pair, tmp_path):
    palm.train(static_job(tmp_path), "trainer.static=false")
    runs = tmp_path / "run", pair / "0/static/run"
    one, two = (read_tree(run / "model/model.safetensors") for run in runs)
    for name, weights in one.items():
        np.testing.assert_allclose(two[name], weights, atol=1e-5, rtol=0, err_msg=name)


@pytest.mark.parametrize("run", ["unbroken", "sharded"])
def test_one_process_can_take_over_from_two(pair, tmp_path, caplog, run):
    folder = shutil.copytree(pair / "0" / run, tmp_path / "copy")
    (folder / "run/results.json").unlink()
    watcher = durable.After(None)
    assert palm.train(durable.job(folder), resume=True, callbacks=[watcher])["workers"] == 1
    assert watcher.steps == [21, 22]
    assert "workers was 2, is 1" in caplog.text


def test_what_one_worker_decides_or_meets_reaches_all(seen):
    for of_rank in seen:
        assert of_rank["stopped_at"] == 2
        assert "0/stopped/run already holds a run" in of_rank["leader_failed"]
        assert "to worker 1, the job changes:\n  trainer.seed: was 0, is 1" in of_rank["other_job"]
    assert seen[0]["lost"].startswith("Lost contact with worker 1.")


def test_workers_share_the_cores_and_listen_on_loopback_only(seen):
    assert {of_rank["threads"] for of_rank in seen} == {max(usable_cores() // 2, 1)}
    assert {*seen[0]["listening"], *seen[1]["listening"]} == {"0100007F"}


def running(job):
    """The processes that have this job among their arguments."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += [int(path.parent.name)] * (bytes(job) in path.read_bytes())
        except OSError:
            continue
    return found


def train(job, *flags, launcher=(), mishap=None):
    command = [*launcher, sys.executable, "-m", "palm", "train", job, *flags]
    # As many threads as `pair` has, since equal bits are promised only then.
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PALM_THREADS": ""}
    environment |= {"MISHAP": mishap} if mishap else {}
    done = subprocess.run(
        command, cwd=job.parent, env=environment, capture_output=True, text=True, timeout=SECONDS
    )
    assert running(job) == []
    return done


def test_a_run_outlives_ctrl_c_and_kills_under_both_launchers(pair, tmp_path):
    job = tiny.write_job(tmp_path, durable.job(tmp_path))
    before = set(tmp_path.iterdir())
    flags = "--workers", "2", "--resume"

    done = train(job, *flags, mishap="3 1 parent SIGINT")
    assert (done.returncode, done.stderr.count("SIGINT: saved step 3.")) == (130, 1), done.stderr

    done = train(job, *flags, mishap="7 1 self SIGKILL")
    assert done.returncode == WorkerLostError.status, done.stderr
    assert "Worker 1 was ended by SIGKILL" in done.stderr and "Traceback" not in done.stderr
    assert set(tmp_path.iterdir()) == before | {tmp_path / "run"}

    launcher = [sys.executable, "-m", "paddle.distributed.launch", "--nproc_per_node", "2"]
    launcher += ["--host", "127.0.0.1", "--master", f"127.0.0.1:{free_port()}"]
    done = train(job, "--resume", launcher=launcher, mishap="17 0 self SIGKILL")
    assert done.returncode != 0
    assert durable.checkpoints(tmp_path / "run") == [5, 10, 15], done.stdout + done.stderr

    done = train(job, *flags)
    assert done.returncode == 0, done.stderr
    said = [line.split()[0] for line in done.stderr.splitlines()]
    steps = [word for word in said if word not in ("warning:", "It")]
    assert steps == ["Resuming", "Training", "step", "step", "Saved"]
    assert len(set(done.stderr.splitlines())) == len(said), "only the leader speaks"
    assert "Head 'slots' finds no entity on dev" in done.stderr
    assert done.stdout.count("metric") == 1
    assert durable.outcome(tmp_path / "run") == durable.outcome(pair / "0/unbroken/run")


def test_the_leader_s_mistake_is_told_once_with_status_2(tmp_path):
    job = tiny.write_job(tmp_path, tiny.job(tmp_path))
    with RunFolder(tmp_path / "run").claim(resume=False, overwrite=False):
        done = train(job, "--workers", "2")
    assert done.returncode == 2
    assert done.stderr.startswith("error: Another run is writing")
    assert len(done.stderr.splitlines()) == 1


def test_workers_die_with_their_launcher(tmp_path):
    job = tiny.write_job(tmp_path, tiny.job(tmp_path, steps=2000))
    launcher = subprocess.Popen([sys.executable, "-m", "palm", "train", job, "--workers", "2"])

    def soon(holds):
        deadline = time.monotonic() + 60
        while not (held := holds()) and time.monotonic() < deadline:
            time.sleep(0.02)
        return held

    # The count flickers: a process shows no arguments during exec, and its parent's before it.
    started = soon(lambda: len(running(job)) >= 3)
    launcher.kill()
    launcher.wait()
    assert started
    assert soon(lambda: not running(job))
    assert not (tmp_path / "run").exists()


def test_a_reserved_port_is_held_until_a_server_takes_it():
    with reserved_port() as port:
        with socket.socket() as other, pytest.raises(OSError, match="in use"):
            other.bind(("127.0.0.1", port))
        with socket.create_server(("127.0.0.1", port)):
            socket.create_connection(("127.0.0.1", port)).close()


def test_a_worker_whose_launcher_died_as_it_started_does_not_run(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "getpid", lambda: -1)
        orphaned = launch._dying_with_parent()
    assert subprocess.run(["true"], preexec_fn=orphaned).returncode == WorkerLostError.status
    assert subprocess.run(["true"], preexec_fn=launch._dying_with_parent()).returncode == 0


@pytest.mark.parametrize(
    ("scripts", "status", "told"),
    [
        (["sleep 0.2; exit 3", "echo error: no such file >&2; exit 2"], 2, "no such file"),
        (["exec sleep 100", "echo Traceback >&2; exit 1"], 1, "Worker 1 said:\nTraceback"),
        (["exit 2", "exec sleep 100"], 2, None),
        (["sleep 0.2; exit 2", "echo error: the same >&2; exit 2"], 2, None),
    ],
)
def test_the_launcher_shows_the_cause(tmp_path, monkeypatch, capsys, scripts, status, told):
    fake = tmp_path / "python"
    cases = "".join(f"{rank}) {script};; " for rank, script in enumerate(scripts))
    fake.write_text(f"#!/bin/sh\ncase $PADDLE_TRAINER_ID in {cases}esac\n")
    fake.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(fake))
    monkeypatch.setattr(launch, "_SECONDS_FOR_LEADER", 0.3 if "sleep 100" in scripts[0] else 60)
    assert launch.run_workers(2, []) == status
    said = capsys.readouterr().err
    assert told in said if told else said == ""


def test_too_many_workers_are_refused():
    with pytest.raises(palm.PalmError, match="from 1 to 64"):
        launch.run_workers(1000, [])


def test_three_share_long_messages_and_all_learn_of_a_loss():
    token, messages = b"t" * TOKEN_BYTES, [b"", b"1" * 5_000_000, b"2"]
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor(3) as pool:
        address = server.getsockname()
        of_another_run = Channel.connect(address, b"x" * TOKEN_BYTES, 1, 3)
        third, second = (Channel.connect(address, token, rank, 3) for rank in (2, 1))
        channels = [Channel.accept(server, token, 3), second, third]
        assert list(pool.map(Channel.exchange, channels, messages, timeout=60)) == [messages] * 3
        third.close()
        waiting = [pool.submit(c.exchange, b"") for c in (*channels[:2], of_another_run)]
        errors = [str(future.exception(60)).partition(".")[0] for future in waiting]
    assert errors == [f"Lost contact with worker {rank}" for rank in (2, 0, 0)]

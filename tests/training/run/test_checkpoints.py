import json
import os
import resource
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import palm
from palm.files.checksums import file_checksum
from palm.model.trees import read_tree
from tests import tiny
from tests.training.durable import After, checkpoints, crash, outcome


def small_job(folder, **trainer):
    job = tiny.job(
        folder, **{"steps": 8, "save_every": 2, "eval_every": 3, "log_every": 1} | trainer
    )
    job["backbone"]["layers"] = 1
    return job


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    palm.train(small_job(folder))
    return folder / "run"


@pytest.fixture
def unfinished(unbroken, tmp_path):
    """A run with checkpoints at 4, 6 and 8 that was killed just before its end."""
    run = shutil.copytree(unbroken, tmp_path / "run")
    (run / "results.json").unlink()
    return run


def cut(path):
    os.truncate(path, path.stat().st_size // 2)


def flip(path):
    content = bytearray(path.read_bytes())
    content[-5] ^= 1
    path.write_bytes(content)


def test_the_last_few_are_kept(unbroken, tmp_path):
    assert checkpoints(unbroken) == [4, 6, 8]
    files = {path.name for path in (unbroken / "checkpoints/step-8").iterdir()}
    assert files == {"checkpoint.json", "model.safetensors", "state.safetensors"}
    palm.train(small_job(tmp_path, steps=5, keep_checkpoints=1))
    assert checkpoints(tmp_path / "run") == [4]


@pytest.mark.parametrize(
    ("name", "harm"),
    [
        ("model.safetensors", flip),
        ("state.safetensors", cut),
        ("checkpoint.json", flip),
        ("checkpoint.json", Path.unlink),
    ],
)
def test_a_damaged_checkpoint_is_passed_over(unbroken, unfinished, caplog, name, harm):
    harm(unfinished / "checkpoints/step-8" / name)
    watcher = After(None)
    palm.train(small_job(unfinished.parent), resume=True, callbacks=[watcher])
    assert f"step-8/{name} is damaged" in caplog.text and "Falling back" in caplog.text
    assert watcher.steps == [7, 8]
    assert outcome(unfinished) == outcome(unbroken)
    assert checkpoints(unfinished) == [4, 6, 8]


def test_with_none_intact_nothing_is_thrown_away(unfinished):
    for step in (4, 6, 8):
        cut(unfinished / f"checkpoints/step-{step}/model.safetensors")
    with pytest.raises(palm.PalmError, match="none of its checkpoints is intact. Start anew"):
        palm.train(small_job(unfinished.parent), resume=True)
    assert checkpoints(unfinished) == [4, 6, 8]


def test_a_checkpoint_of_a_later_palm_is_not_taken_for_damage(unfinished):
    path = unfinished / "checkpoints/step-8/checkpoint.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(palm.PalmError, match="Upgrade palm"):
        palm.train(small_job(unfinished.parent), resume=True)


def test_a_damaged_model_is_refused_and_resuming_replaces_it(unbroken, tmp_path, caplog):
    run = shutil.copytree(unbroken, tmp_path / "run")
    flip(run / "model/model.safetensors")
    with pytest.raises(palm.PalmError, match=r"model\.safetensors is damaged"):
        palm.load(run)
    assert palm.train(small_job(tmp_path), resume=True)["model_step"] == 8
    assert caplog.text.count("model/model.safetensors is damaged") == 1
    kept, last = (
        read_tree(run / name / "model.safetensors") for name in ("model", "checkpoints/step-8")
    )
    np.testing.assert_equal(kept, last)


def test_a_file_size_limit_costs_only_the_steps_since_the_last_checkpoint(unbroken, tmp_path):
    job, limits = small_job(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    squeeze = After(4, lambda _: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1])))
    try:
        with pytest.raises(palm.PalmError) as caught:
            palm.train(job, callbacks=[squeeze])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "step-4 cannot be written: File too large" in str(caught.value)
    assert "With --resume, the run goes on from step 2." in str(caught.value)
    assert checkpoints(tmp_path / "run") == [2]
    palm.train(job, resume=True)
    assert outcome(tmp_path / "run") == outcome(unbroken)


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root on Linux")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_stops_the_run_cleanly_whatever_it_is_writing(unbroken, tmp_path, small_disk):
    job = small_job(tmp_path) | {"output": str(small_disk / "run")}

    def fill(_):
        (small_disk / "filler").write_bytes(bytes(shutil.disk_usage(small_disk).free))

    for step, name, kept in [(3, "model", [2]), (4, "step-4", [2]), (8, "model", [2, 4, 6])]:
        with pytest.raises(palm.PalmError, match=f"{name} cannot be written: No space left"):
            palm.train(job, resume=True, callbacks=[After(step, fill)])
        assert checkpoints(job["output"]) == kept
        with pytest.raises(palm.PalmError, match="cannot be written: No space left"):
            palm.train(job, resume=True)
        (small_disk / "filler").unlink()
    palm.train(job, resume=True)
    assert outcome(job["output"]) == outcome(unbroken)


def test_a_line_cut_short_is_dropped_from_the_log(unbroken, unfinished):
    with (unfinished / "metrics.jsonl").open("ab") as file:
        file.write(b'{"step": 9, "ta\xff\0\0')
    palm.train(small_job(unfinished.parent), resume=True)
    assert outcome(unfinished) == outcome(unbroken)


@pytest.mark.parametrize("part", ["loss", "gradient"])
def test_what_is_not_finite_stops_before_the_update(tmp_path, part):
    rows = tiny.rows(6)
    rows[4]["tokens"][0] = "unknown"
    tiny.write_rows(tmp_path / "train.jsonl", rows)
    task = tiny.task(tmp_path, batch_size=1)
    marked = task.corpus.reader.tokenizer.unk_id
    loss = task.heads["intent"].loss

    def poisoned(outputs, labels):
        total, count = loss(outputs, labels)
        if (labels["input_ids"] == marked).any():
            total = total * float("nan") if part == "loss" else (total * 0).sqrt()
        return palm.Loss(total, count)

    task.heads["intent"].loss = poisoned
    trainer = palm.Trainer(tiny.backbone(), task, epochs=1)
    before = tiny.weights(trainer.model)
    with pytest.raises(palm.PalmError, match=rf"{part} is .* task 'travel'.* lines 5 of .*train"):
        for _ in trainer.updates():
            before = tiny.weights(trainer.model)
    np.testing.assert_equal(tiny.weights(trainer.model), before)


def test_two_runs_cannot_write_one_folder(unbroken, tmp_path):
    job = small_job(tmp_path)
    refused = []

    def intrude(_):
        for how in ("resume", "overwrite"):
            with pytest.raises(palm.PalmError, match="Another run is writing") as caught:
                palm.train(job, **{how: True})
            refused.append(caught)

    palm.train(job, callbacks=[After(3, intrude)])
    assert len(refused) == 2
    assert outcome(tmp_path / "run") == outcome(unbroken)


def test_a_run_is_replaced_only_when_asked_and_its_model_only_by_a_whole_one(unfinished):
    job = small_job(unfinished.parent, seed=1)
    (unfinished / "notes.txt").write_text("mine")
    with pytest.raises(palm.PalmError, match="already holds a run"):
        palm.train(job)
    earlier = file_checksum(unfinished / "model/palm.json")
    crash(job, 3, overwrite=True)
    assert checkpoints(unfinished) == [2]
    assert (unfinished / "notes.txt").exists()
    assert file_checksum(unfinished / "model/palm.json") == earlier
    assert palm.load(unfinished).predict(["fly"])


@pytest.mark.parametrize("name", ["checkpoints/epoch-1.pt", "model/config.json", "run.json"])
def test_another_tool_s_files_are_never_overwritten(tmp_path, name):
    path = tmp_path / "run" / name
    path.parent.mkdir(parents=True)
    path.write_text("{}")
    with pytest.raises(palm.PalmError, match="which no palm run wrote"):
        palm.train(small_job(tmp_path), overwrite=True)
    assert path.read_text() == "{}"

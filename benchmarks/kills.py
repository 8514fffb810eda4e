"""Kill a run with SIGKILL at random moments, resume it each time, and compare with an unbroken one.

python -m benchmarks.kills [--kills 50] [--steps 300] [--seed 0]
"""

import argparse
import json
import logging
import math
import multiprocessing
import os
import random
import signal
import sys
import time
from collections import Counter
from multiprocessing.process import BaseProcess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import palm
from benchmarks.tiny_job import tiny_job
from palm.files.checksums import file_checksum, read_versioned, verify
from palm.migrations.runs import RUN_VERSION
from palm.training.callbacks.callback import Callback

# Each attempt is forked from a process that has imported Paddle, which saves seconds a kill.
FORK = multiprocessing.get_context("fork")


class Herald(Callback):
    """Tells the parent how far the run has come."""

    def __init__(self) -> None:
        self.step = FORK.RawValue("i", -1)
        self.halt_at = math.inf
        """The step at which the run waits for its kill, however slow the parent is."""

    def on_start(self, trainer: Any) -> None:
        self.step.value = trainer.step

    def after_update(self, trainer: Any, update: Any) -> None:
        self.step.value = update.step
        while update.step >= self.halt_at:
            signal.pause()


def start(job: dict[str, Any], herald: Herald) -> BaseProcess:
    herald.step.value = -1
    process = FORK.Process(target=lambda: palm.train(job, resume=True, callbacks=[herald]))
    process.start()
    return process


def wait_for(step: int, process: BaseProcess, herald: Herald) -> float:
    """The seconds that it took."""
    began = time.monotonic()
    while herald.step.value < step and process.is_alive():
        time.sleep(0.002)
    return time.monotonic() - began


def finish(process: BaseProcess) -> None:
    process.join()
    if process.exitcode:
        sys.exit(f"A run failed with status {process.exitcode}.")


def check_whole(run: Path) -> None:
    """Whatever has its proper name must be complete."""
    manifests = [folder / "checkpoint.json" for folder in run.glob("checkpoints/step-*")]
    for path in manifests + [folder / "palm.json" for folder in run.glob("model")]:
        verify(path, read_versioned(path, version=RUN_VERSION))


def outcome(run: Path) -> dict[str, Any]:
    results = json.loads((run / "results.json").read_text(encoding="utf-8"))
    last = max(run.glob("checkpoints/step-*"), key=lambda path: int(path.name[5:]))
    return {
        "last weights": file_checksum(last / "model.safetensors"),
        "best model": file_checksum(run / "model/model.safetensors"),
        "metrics.jsonl": file_checksum(run / "metrics.jsonl"),
        "scores": [results[key] for key in ("model_step", "dev", "test")],
        "files": sorted(str(path.relative_to(run)) for path in run.rglob("*")),
    }


def measure(folder: Path, kills: int, steps: int, seed: int) -> dict[str, Any]:
    # A checkpoint at every step, so that many kills land in the middle of a write.
    job = tiny_job(folder, steps=steps, save_every=1, log_every=1, eval_every=10)
    run, herald, draw = Path(job["output"]), Herald(), random.Random(seed)
    unbroken = start(job | {"output": str(folder / "unbroken")}, herald)
    wait_for(steps // 2, unbroken, herald)
    step_seconds = wait_for(steps, unbroken, herald) / (steps / 2)
    finish(unbroken)

    landed: Counter[str] = Counter()
    start_up = 0.0
    for kill in range(kills):
        herald.halt_at = min(int((kill + 1) / kills * steps * 0.8) + 4, steps)
        process = start(job, herald)
        if kill % 5 == 4:
            time.sleep(draw.uniform(0, start_up))
        else:
            start_up = wait_for(0, process, herald)
            wait_for(int((kill + draw.random()) / kills * steps * 0.8), process, herald)
            time.sleep(draw.uniform(0, 2 * step_seconds))
        process.kill()
        process.join()
        if process.exitcode != -signal.SIGKILL:
            sys.exit(f"Resuming failed after kill {kill}.")
        check_whole(run)
        if herald.step.value < 0:
            landed["while starting or resuming"] += 1
        elif any(run.rglob(".*.draft")):
            landed["while writing or deleting"] += 1
        else:
            landed["while computing"] += 1
    herald.halt_at = math.inf
    finish(start(job, herald))
    ours, theirs = outcome(run), outcome(folder / "unbroken")
    return {"kills": dict(landed), "same": {key: ours[key] == theirs[key] for key in ours}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"kills": 50, "steps": 300, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    # Threads do not survive a fork.
    os.environ["PALM_THREADS"] = "1"
    import palm.job.building
    import palm.job.running  # noqa: F401

    logging.basicConfig()
    with TemporaryDirectory() as folder:
        report = measure(Path(folder), **vars(parser.parse_args()))
    print(json.dumps(report, indent=2))
    sys.exit(0 if all(report["same"].values()) else 1)


if __name__ == "__main__":
    main()

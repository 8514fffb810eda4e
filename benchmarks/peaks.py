"""Peak memory with BERT-base: of opening a model, and of two workers with and without sharding.

python -m benchmarks.peaks
"""

import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import palm
from palm.cli.launch import _environment
from palm.training.parallel.channel import reserved_port

MODEL = "google-bert/bert-base-uncased"
ROWS = [{"text": f"a row with the number {at}", "label": "ab"[at % 2]} for at in range(16)]


def peak() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def train(output: str, shard: str) -> None:
    task = {"train": ROWS, "heads": {"it": {"type": "classify"}}}
    trainer: dict[str, Any] = {"steps": 3, "batch_size": 8, "head_start": "random"}
    job = {"backbone": MODEL, "output": output, "tasks": {"rows": task}, "trainer": trainer}
    palm.train(job, f"trainer.shard={shard}")
    print(f"shard: {shard}, worker {os.environ['PADDLE_TRAINER_ID']}: {peak():,} MiB")


def load(model: str) -> None:
    import palm.model.storage  # So that Paddle's own memory is not counted.

    before, started = peak(), time.process_time()
    palm.load(model)
    print(f"palm.load: {peak() - before:,} MiB more, {time.process_time() - started:.2f} s")


def main() -> None:
    itself = [sys.executable, "-m", "benchmarks.peaks"]
    with TemporaryDirectory() as folder:
        for shard in ("false", "true"):
            command = [*itself, "train", str(Path(folder, shard)), shard]
            with reserved_port() as port:
                environments = [_environment(rank, 2, port) for rank in (0, 1)]
                pair = [subprocess.Popen(command, env=one) for one in environments]
                if any([worker.wait() for worker in pair]):  # noqa: C419
                    sys.exit("A worker failed.")
        subprocess.run([*itself, "load", str(Path(folder, "true"))], check=True)


if __name__ == "__main__":
    steps: dict[str, Any] = {"train": train, "load": load}
    steps[sys.argv[1]](*sys.argv[2:]) if sys.argv[1:] else main()

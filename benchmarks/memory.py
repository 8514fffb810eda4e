"""The resident memory of a whole run, with its evaluations and checkpoints, over 5,000 steps.

python -m benchmarks.memory [--steps 5000] [KEY=VALUE ...]
"""

import argparse
import mmap
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import palm
from benchmarks.tiny_job import tiny_job
from palm.training.callbacks.callback import Callback

READINGS = 10


class Gauge(Callback):
    def after_update(self, trainer: Any, update: Any) -> None:
        if update.step % max(trainer.recipe.steps // READINGS, 1) == 0:
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            print(f"| {update.step:,} | {pages * mmap.PAGESIZE / 1e6:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=5000)
    parser.add_argument("overrides", nargs="*", help="such as trainer.kernels=plain")
    arguments = parser.parse_args()
    print("| Step | Resident MB |\n| ---: | ---: |")
    with TemporaryDirectory() as folder:
        job = tiny_job(Path(folder), steps=arguments.steps, eval_every=100, save_every=100)
        palm.train(job, *arguments.overrides, callbacks=[Gauge()])


if __name__ == "__main__":
    main()

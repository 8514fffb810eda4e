"""How fast a tagger trains on 350 rows of ATIS with no settings, beside the rate at batch 32.

    PALM_DATA=data python -m benchmarks.small_jobs [trainer.precision=fp32 ...]

The small job is timed whole, with its heads' initialisation. The two take turns.
"""

import sys
import time
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.samples import ENCODER, SETS
from benchmarks.training.products import product_seconds
from palm.job.building import build_trainer
from palm.job.data import read_data
from palm.job.reading import read_job
from palm.training.learner import Update
from palm.training.trainer import MultiHeadTrainer

_SMALL, _LARGE, _ROUNDS, _UPDATES = 350, 4000, 3, 40


def tagger(rows: int, folder: Path) -> MultiHeadTrainer:
    task = SETS["atis_slots"].task("slots", SETS["atis_slots"].sample(rows, 0), folder / str(rows))
    job = {"backbone": ENCODER, "output": folder / "run", "tasks": {"slots": task}}
    read = read_job(job, sys.argv[1:])
    return build_trainer(read, read_data(read))


def measured(trainer: MultiHeadTrainer, updates: Iterable[Update]) -> tuple[float, float, float]:
    """The seconds, the tokens a second, and the share of the time in matrix products."""
    started = time.perf_counter()
    tokens = [update.tokens for update in updates]
    seconds = time.perf_counter() - started
    return seconds, sum(tokens) / seconds, product_seconds(trainer, tokens) / seconds


def main() -> None:
    rounds = []
    with TemporaryDirectory() as scratch:
        large = tagger(_LARGE, Path(scratch))
        updates = large.updates()
        measured(large, islice(updates, _UPDATES // 4))
        for _ in range(_ROUNDS):
            small = tagger(_SMALL, Path(scratch))
            ours = measured(small, small.updates())
            _, *usual = measured(large, islice(updates, _UPDATES))
            rounds.append((*ours, *usual, ours[1] / usual[0]))
    figures = [median(each) for each in zip(*rounds, strict=True)]
    print("350 rows: {:.1f} s, {:,.0f} tokens/s, {:.0%} in products".format(*figures[:3]))
    print("Batch 32: {:,.0f} tokens/s, {:.0%} in products; ratio {:.2f}".format(*figures[3:]))


if __name__ == "__main__":
    main()

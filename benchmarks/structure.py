"""The extract and parse heads: their scores over three seeds, and the cost of one long row.

python -m benchmarks.structure LEDGER
python -m benchmarks.structure --long
"""

import argparse
import multiprocessing
import os
import resource
import time
from functools import partial
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import yaml

import palm
from benchmarks.ledger import Ledger, timed
from benchmarks.samples import ENCODER, ROOT
from palm.targets.extractions.overlaps import OVERLAPS

DATA = Path(os.environ.get("PALM_DATA", ROOT / "data"))
SEEDS = range(3)
WORDS = 510


def train(config: str, seed: int, folder: Path) -> dict[str, Any]:
    job = yaml.safe_load((ROOT / f"configs/{config}.yaml").read_text("utf-8"))
    for task in job["tasks"].values():
        for split in task.keys() & {"train", "dev", "test"}:
            task[split] = str(DATA / task[split].removeprefix("../data/"))
    results, seconds = timed(palm.train, job | {"output": str(folder), "trainer": {"seed": seed}})
    return {"dev": results["dev"], "test": results["test"], "seconds": seconds}


def print_scores(ledger: Ledger) -> None:
    for config in ("relations", "treebank"):
        for seed in SEEDS:
            ledger.fill(f"{config}-{seed}", partial(train, config, seed))
        runs = [run["test"] for seed in SEEDS if (run := ledger.read(f"{config}-{seed}"))]
        for head, metrics in runs[0].items():
            for metric in metrics:
                values = [run[head][metric] for run in runs]
                print(config, head, metric, f"{fmean(values):.3f}", *(f"{v:.3f}" for v in values))


def long_row() -> dict[str, Any]:
    """A token a word, with a span on every fourth word and as many relations, all in a tree."""
    draw = np.random.default_rng(0)
    spans = [[2 * word, 2 * word + 3, f"type{word % 40}"] for word in range(0, WORDS - 1, 4)]
    return {
        "text": " ".join(draw.choice(list("abcdefgh"), WORDS)),
        "label": spans,
        "links": [[at, at + 1, f"link{at % 10}"] for at in range(len(spans) - 1)],
        "head": [int(draw.integers(word)) + 1 if word else 0 for word in range(WORDS)],
        "deprel": [f"arc{word % 40}" for word in range(WORDS)],
    }


def print_cost(head: dict[str, Any]) -> None:
    """The head is all but untrained and answers at any score, which is the most work."""
    with TemporaryDirectory() as folder:
        task = {"train": [long_row()], "reader": {"max_length": 512}, "heads": {"it": head}}
        job = {
            "backbone": ENCODER,
            "output": folder,
            "tasks": {"long": task},
            "trainer": {"steps": 3, "learning_rate": 1e-9, "calibrate": False},
        }
        palm.train(job, callbacks=[clock := Clock()])
        predict = partial(timed, palm.load(folder).predict, [long_row()["text"]])
        answering = min(predict()[1] for _ in range(3))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    print(
        f"| `{head['type']}` | {min(np.diff(clock.times)):.2f} | {answering:.2f} | {peak:,.0f} |",
        flush=True,
    )


class Clock(palm.Callback):
    def __init__(self) -> None:
        self.times: list[float] = []

    def after_update(self, trainer: Any, update: Any) -> None:
        self.times.append(time.process_time())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("ledger", type=Path, nargs="?")
    what.add_argument("--long", action="store_true")
    if ledger := parser.parse_args().ledger:
        return print_scores(Ledger(ledger))
    print("| Head | An update, s | An answer, s | Peak MB |", flush=True)
    extract: dict[str, Any] = {
        "type": "extract",
        "relations": "links",
        "threshold": 1e-6,
        "overlaps": OVERLAPS,
    }
    heads: list[dict[str, Any]] = [{"type": "tag"}, extract, {"type": "parse"}]
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        pool.map(print_cost, heads, chunksize=1)


if __name__ == "__main__":
    main()

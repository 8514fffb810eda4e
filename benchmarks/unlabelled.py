"""What unlabelled text, picked rows, weak labels and a larger teacher give, through whole jobs.

    PALM_DATA=data PALM_THREADS=1 python -m benchmarks.unlabelled atis_slots:100 clinc150:0 ...

A case is `SET:ROWS`, or `SET:ROWS:WAY` with one of the ways below. No run has dev rows, so nothing
but the labelled rows judges a method. Results are kept in runs/unlabelled.
"""

import argparse
import random
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import palm
from benchmarks.ledger import Ledger, Result, timed
from benchmarks.samples import ENCODER, ROOT, SETS, PublicSet, Rows
from palm.training.callbacks.callback import Training
from palm.training.learner import Update

LARGER = "sentence-transformers/all-mpnet-base-v2"
WAYS = {
    "text": "the other training rows are unlabelled text",
    "alone": "the labelled rows alone",
    "picked": "as text, but `palm.pick` chooses the labelled rows",
    "teacher": "as text, with a larger teacher",
    "weak": "other rows have labels, of which a quarter are wrong",
    "only-weak": "those rows alone, taken as gold",
    "pooled": "those rows and the labelled ones in one file",
}
WEAK_ROWS, WRONG = 2000, 0.25


class AfterLabels(palm.Callback):
    """Scores the model before it learns from text. Unless a probe has, that is the job alone."""

    def __init__(self) -> None:
        self.scores: dict[str, float] = {}

    def after_update(self, trainer: Training, update: Update) -> None:
        recipe = trainer.recipe
        if update.step == recipe.first_step(recipe.main) + recipe.main.plan.steps:
            self.scores = trainer.evaluate("test")["head"]


def measure(public: PublicSet, size: int, way: str, draw: int, folder: Path) -> Result:
    rows = replace(public, by_class=False).sample(10**9, draw)
    if way == "picked":
        texts = [{"text": row["text"], "at": at} for at, row in enumerate(rows)]
        picked = {int(row["at"]) for row in palm.pick(texts, size)}
        rows = [rows[at] for at in sorted(range(len(rows)), key=lambda at: at not in picked)]
    gold, rest = rows[:size], rows[size:]
    head: dict[str, Any] = {"type": public.head}
    if public.by_class:
        head["labels"] = sorted({row["label"] for row in rows})
    reader = {"text": "text", **({"text_pair": "text_pair"} if public.text_pair else {})}
    task: dict[str, Any] = {"train": gold or None, "test": public.held_out(), "reader": reader}
    if way in ("text", "picked", "teacher"):
        task["unlabelled"] = [{k: v for k, v in row.items() if k != "label"} for row in rest]
        head |= {"teacher": {"backbone": LARGER}} if way == "teacher" else {}
    elif way != "alone":
        weak = _spoilt(rest[:WEAK_ROWS], draw)
        task |= {"weak": weak} if way == "weak" else {"train": weak + gold * (way == "pooled")}
    tasks = {"task": task | {"heads": {"head": head}}}
    job = {"backbone": ENCODER, "output": folder, "tasks": tasks, "trainer": {"seed": draw}}
    before = AfterLabels()
    results, seconds = timed(partial(palm.train, job, callbacks=[before]))
    metric = palm.load(folder).codecs["task"].targets["head"].metric
    return {
        "score": results["test"]["head"][metric],
        "after labels": before.scores.get(metric),
        "seconds": seconds,
        "notes": results.get("notes"),
    }


def _spoilt(rows: Rows, draw: int) -> Rows:
    chance, labels = random.Random(draw), sorted({row["label"] for row in rows})
    return [
        row | {"label": chance.choice([label for label in labels if label != row["label"]])}
        if chance.random() < WRONG
        else row
        for row in rows
    ]


def main() -> None:
    ways = "; ".join(f"{way}: {what}" for way, what in WAYS.items())
    parser = argparse.ArgumentParser(description=__doc__, epilog=ways)
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--draws", type=int, nargs="+", default=[0, 1, 2])
    options, ledger = parser.parse_args(), Ledger(ROOT / "runs" / "unlabelled")
    cases = [[*case.split(":"), "text"][:3] for case in options.cases]
    for draw in options.draws:
        for name, size, way in cases:
            work = partial(measure, SETS[name], int(size), way, draw)
            ledger.fill(f"{name}-{size}-{way}-{draw}", work)
    print("| Set | Rows | Way | After the labels | At the end | CPU seconds | Draws |")
    for case in cases:
        found = [r for draw in options.draws if (r := ledger.read("-".join([*case, str(draw)])))]
        means = [
            f"{fmean(one[key] for one in found):.3f}" if all(one[key] for one in found) else ""
            for key in ("after labels", "score", "seconds")
        ]
        print("|", " | ".join([*case, *means, str(len(found))]), "|")


if __name__ == "__main__":
    main()

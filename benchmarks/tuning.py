"""What ten trials of `palm tune` gain on test over the defaults, on 250 training rows.

    PALM_DATA=data PALM_THREADS=1 python -m benchmarks.tuning [--sets atis] [--seeds 3]

Studies and results are kept in runs/tuning, so it can be stopped and started again.
"""

import argparse
import json
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import palm
from benchmarks.ledger import Ledger, Result, timed
from benchmarks.samples import ENCODER, ROOT, SETS, PublicSet, Rows
from palm.files.folders import write_text
from palm.job.reading import read_job
from palm.tools.tune.search import search

FOLDER = ROOT / "runs" / "tuning"
TRAIN_ROWS, DEV_ROWS, TRIALS = 250, 300, 10
_ATIS = "atis/joint/train.jsonl", "atis/joint/test.jsonl", "tokens"
HEADS = {
    "atis": {
        "intent": PublicSet("classify", *_ATIS, "intent"),
        "slots": PublicSet("tag", *_ATIS, "slots"),
    },
    "goemotions": {"emotions": SETS["goemotions"]},
}


def job_of(name: str) -> dict[str, Any]:
    """Train and dev are parts of one draw from the training file."""
    heads, folder = HEADS[name], FOLDER / name
    drawn = _joined({head: one.sample(TRAIN_ROWS + DEV_ROWS, 0) for head, one in heads.items()})
    test = _joined({head: one.held_out() for head, one in heads.items()})
    splits = {"train": drawn[:TRAIN_ROWS], "dev": drawn[TRAIN_ROWS:], "test": test}
    folder.mkdir(parents=True, exist_ok=True)
    for split, rows in splits.items():
        write_text(folder / f"{split}.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    task = {
        **{split: folder / f"{split}.jsonl" for split in splits},
        "reader": {"text": "text"},
        "heads": {head: {"type": one.head, "label": head} for head, one in heads.items()},
    }
    return {"backbone": ENCODER, "output": folder, "tasks": {name: task}}


def _joined(by_head: dict[str, Rows]) -> Rows:
    return [
        {"text": alike[0]["text"]}
        | {h: row["label"] for h, row in zip(by_head, alike, strict=True)}
        for alike in zip(*by_head.values(), strict=True)
    ]


def tuned(name: str, scratch: Path) -> Result:
    study, seconds = timed(partial(search, read_job(job_of(name)), {}, trials=TRIALS))
    return {
        **{key: study[key] for key in ("rule", "best", "gain", "noise")},
        "overrides": study["trials"][study["best"]]["overrides"],
        "pruned": sum(trial["state"] == "pruned" for trial in study["trials"]),
        "seconds": seconds,
    }


def trained(name: str, study: Result, side: str, seed: int, scratch: Path) -> Result:
    job = FOLDER / name / "tune" / "job.yaml" if side == "tuned" else job_of(name)
    results, seconds = timed(palm.train, job, f"output={scratch}", f"trainer.seed={seed}")
    scores = {
        split: [results[split][part["head"]][part["metric"]] for part in study["rule"]]
        for split in ("dev", "test")
    }
    return {**scores, "seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="*", choices=HEADS, default=list(HEADS))
    parser.add_argument("--seeds", type=int, default=3)
    options, ledger = parser.parse_args(), Ledger(FOLDER)
    for name in options.sets:
        ledger.fill(name, partial(tuned, name))
    studies = {name: study for name in options.sets if (study := ledger.read(name))}
    for seed in range(options.seeds):
        for name, study in studies.items():
            for side in ("default", "tuned"):
                ledger.fill(f"{name}-{side}-{seed}", partial(trained, name, study, side, seed))
    print("| Set | Settings | Dev, by seed | Test, by seed | Test, mean |")
    for name in studies:
        for side in ("default", "tuned"):
            runs = [r for n in range(options.seeds) if (r := ledger.read(f"{name}-{side}-{n}"))]
            dev, test = ([fmean(run[split]) for run in runs] for split in ("dev", "test"))
            cells = [", ".join(f"{score:.3f}" for score in of) for of in (dev, test, [fmean(test)])]
            print(f"| `{name}` | {side} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()

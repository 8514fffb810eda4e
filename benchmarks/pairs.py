"""What training adds to the untrained cosine on pairs: `python -m benchmarks.pairs [SET:DRAW...]`.

A job has 300 rows, no dev rows and no settings, and is scored on the whole dev file. Results are
kept in runs/pairs.
"""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import palm
from benchmarks.ledger import Ledger, Result, timed
from benchmarks.little_data_peers import cosine
from benchmarks.samples import ENCODER, ROOT, SETS

ROWS = 300
CASES = ("stsb:0", "stsb:1", "stsb:2", "rte:0")


def measure(name: str, draw: int, folder: Path) -> Result:
    public = replace(SETS[name], scored_rows=sys.maxsize)
    rows = public.sample(ROWS, draw)
    task = public.task("head", rows, folder)
    del task["reader"]["bi_encoder"]
    job = {"backbone": ENCODER, "output": folder / "run", "tasks": {"head": task}}
    _, seconds = timed(palm.train, job, f"trainer.seed={draw}")
    model = palm.load(folder / "run")
    return {
        "untrained": cosine(public, rows),
        "trained": model.evaluate(public.held_out(), "head")["head"],
        "bi_encoder": model.codecs["head"].reader.bi_encoder,
        "seconds": seconds,
    }


if __name__ == "__main__":
    ledger = Ledger(ROOT / "runs" / "pairs")
    for case in sys.argv[1:] or CASES:
        name, draw = case.split(":")
        ledger.fill(f"{name}-{draw}", partial(measure, name, int(draw)))

"""Does a task of 300 rows gain from a larger, related one?

    PALM_DATA=data PALM_THREADS=1 python -m benchmarks.related [PAIR ...] [--draws 0 1 2]

The small task trains `alone`, `after` the large one with that model as its encoder, or `beside` it
in one job, where tasks with the same labels share a head. Results are kept in runs/related.
"""

import argparse
from functools import cache, partial
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

import palm
from benchmarks.ledger import Ledger, Result
from benchmarks.samples import ENCODER, ROOT, SETS

PAIRS = {
    "trees": ("ewt_trees", 2001, "atis_trees"),
    "entities": ("conll04", 922, "wnut17"),
    "entities_reversed": ("wnut17", 3394, "conll04"),
    "feelings": ("goemotions", 3000, "sst2"),
    "slots": ("atis_slots", 3000, "atis_intents"),
    "intents": ("atis_intents", 3000, "atis_slots"),
}
SIDES = ("alone", "after", "beside")
_SMALL, _FOLDER = 300, ROOT / "runs" / "related"


def task_of(name: str, size: int, draw: int, folder: Path) -> dict[str, Any]:
    return {name: SETS[name].task(name, SETS[name].sample(size, draw), folder)}


@cache
def large_model(name: str, size: int) -> str:
    """One for all draws, so two sets of one corpus can have texts in common, but no labels."""
    folder = _FOLDER / name
    tasks = task_of(name, size, 0, folder)
    palm.train({"backbone": ENCODER, "output": folder / "run", "tasks": tasks}, resume=True)
    return str(folder / "run" / "model")


def trained(pair: str, side: str, draw: int, folder: Path) -> Result:
    large, size, small = PAIRS[pair]
    tasks = task_of(small, _SMALL, draw, folder)
    if side == "beside":
        tasks = task_of(large, size, 0, folder) | tasks
        if pair == "trees":
            tasks[small]["heads"][small] = {"share": large, "label": "label"}
    backbone = large_model(large, size) if side == "after" else ENCODER
    trainer = {"seed": draw, "save_every": None}
    palm.train({"backbone": backbone, "output": folder / "run", "tasks": tasks, "trainer": trainer})
    model = palm.load(folder / "run")
    metric = model.codecs[small].targets[small].metric
    return {"score": model.evaluate(SETS[small].held_out(), small)[small][metric]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", nargs="*", default=list(PAIRS))
    parser.add_argument("--sides", nargs="*", choices=SIDES, default=SIDES)
    parser.add_argument("--draws", nargs="*", type=int, default=[0, 1, 2])
    options, ledger = parser.parse_args(), Ledger(_FOLDER)
    for pair, side in product(options.pairs, options.sides):
        for draw in options.draws:
            ledger.fill(f"{pair}-{side}-{draw}", partial(trained, pair, side, draw))
        found = [one["score"] for d in options.draws if (one := ledger.read(f"{pair}-{side}-{d}"))]
        print(f"{pair}, {side}: {fmean(found):.3f} from {len(found)} draws")


if __name__ == "__main__":
    main()

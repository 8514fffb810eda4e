"""What the defaults give on a few hundred rows, beside a frozen encoder and SetFit.

    PALM_DATA=data PALM_THREADS=1 python -m benchmarks.little_data [--sides palm fixed ...]

Results are kept in runs/little_data, and several processes may share the work.
"""

import argparse
from functools import partial
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

import palm
from benchmarks.ledger import Ledger, Result, timed
from benchmarks.little_data_peers import frozen, setfit
from benchmarks.samples import ENCODER, ROOT, SETS, PublicSet, Rows

CHOSEN_ON = ("clinc150", "atis_slots", "goemotions", "sst2", "stsb")
CONFIRMED_ON = ("atis_intents", "conll04", "wnut17", "rte")
SIZES = {"clinc150": (150, 300, 1500), "conll04": (100, 300, 922)}


def trained(public: PublicSet, rows: Rows, draw: int, folder: Path, **keys: Any) -> Result:
    """With no dev rows, so that every labelled row is counted."""
    job = {"backbone": ENCODER, "output": folder / "run", "trainer": {"seed": draw}, **keys}
    _, seconds = timed(palm.train, {**job, "tasks": {"head": public.task("head", rows, folder)}})
    return {**judge(palm.load(folder / "run"), "head", public), "seconds": seconds}


def judge(model: palm.Predictor, name: str, public: PublicSet) -> Result:
    """The score of a task's one head and, of a tagger, its share of other sets' words."""
    metric = model.codecs[name].targets[name].metric
    found = {"score": model.evaluate(public.held_out(), name)[name][metric]}
    for other in ("clinc150", "sst2") if public.head == "tag" else ():
        answers = model.predict([row["text"] for row in SETS[other].held_out()[:300]], name)
        found[f"tagged in {other}"] = fmean(t != "O" for a in answers for t in a[name]["tags"])
    return found


SIDES: dict[str, Any] = {
    "palm": trained,
    "frozen": frozen,
    "setfit": setfit,
}


def sizes_of(name: str) -> tuple[int, ...]:
    return SIZES.get(name, (100, 300, 1000))


def print_table(ledger: Ledger, draws: range) -> None:
    """Mean scores, the seconds to train, and the number of draws where some are missing."""
    print("| Set | Rows |", " | ".join(SIDES), "|")
    for name in CHOSEN_ON + CONFIRMED_ON:
        for size in sizes_of(name):
            cells = []
            for side in SIDES:
                found = [r for d in draws if (r := ledger.read(f"{side}-{name}-{size}-{d}"))]
                cell = f"{fmean(one['score'] for one in found):.3f}" if found else ""
                if found and "seconds" in found[0]:
                    cell += f", {fmean(one['seconds'] for one in found):.0f} s"
                cells.append(cell + f" ({len(found)})" * (0 < len(found) < len(draws)))
            print(f"| `{name}` | {size:,} |", " | ".join(cells), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sides", nargs="*", choices=SIDES, default=list(SIDES))
    parser.add_argument("--sets", nargs="*", choices=SETS, default=CHOSEN_ON + CONFIRMED_ON)
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--most-rows", type=int, default=1500)
    options, ledger = parser.parse_args(), Ledger(ROOT / "runs" / "little_data")
    for draw, at, name, side in product(
        range(options.draws), range(3), options.sets, options.sides
    ):
        public, size = SETS[name], sizes_of(name)[at]
        if size <= options.most_rows and (side != "setfit" or public.head == "classify"):
            measure = partial(SIDES[side], public, public.sample(size, draw), draw)
            ledger.fill(f"{side}-{name}-{size}-{draw}", measure)
    print_table(ledger, range(options.draws))


if __name__ == "__main__":
    main()

"""Does one MiniLM-L6 do the work of several? Each head, joint against alone.

    PALM_DATA=data PALM_THREADS=1 python -m benchmarks.study

Results are kept in runs/study, and several processes may share the work. The lone models are those
of `little_data`, with the same rows.
"""

from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import palm
from benchmarks.ledger import Ledger, Result, timed
from benchmarks.little_data import judge, trained
from benchmarks.samples import ENCODER, ROOT, SETS

FOLDER = ROOT / "runs" / "study"
MIXES = {
    "unrelated": {"clinc150": 300, "conll04": 300, "sst2": 300, "stsb": 300},
    "flights": {"atis_slots": 300, "atis_intents": 4478},
    "entities": {"wnut17": 300, "conll04": 922},
}
RUNS = [
    *(("unrelated", "defaults", draw) for draw in range(3)),
    *(("unrelated", arm, 2) for arm in ("shared", "pcgrad", "distilled")),
    *((mix, arm, 0) for arm in ("defaults", "shared") for mix in ("flights", "entities")),
]


def joint(mix: str, arm: str, draw: int, folder: Path) -> Result:
    """Every arm but `defaults` shares the whole encoder."""
    tasks: dict[str, Any] = {}
    for name, size in MIXES[mix].items():
        rows = SETS[name].sample(size, draw)
        tasks[name] = SETS[name].task(name, rows, folder)
        if arm != "defaults":
            tasks[name]["private_layers"] = 0
        if arm == "distilled":
            teacher = FOLDER / f"teacher-{name}-{draw}"
            if not (teacher / "run" / "results.json").exists():
                trained(SETS[name], rows, draw, teacher)
            tasks[name]["heads"][name]["teacher"] = teacher / "run"
    trainer = {"seed": draw, "pcgrad": arm == "pcgrad", "save_every": None}
    job = {"backbone": ENCODER, "output": folder / "run", "tasks": tasks, "trainer": trainer}
    results, seconds = timed(palm.train, job)
    model = palm.load(folder / "run")
    heads = {name: judge(model, name, SETS[name]) for name in tasks}
    return {"heads": heads, "seconds": seconds, "watched": results["on_other_tasks"]}


def print_rows(study: Ledger, lone: Ledger) -> None:
    """For each arm, the means over its draws, beside those of the lone models on the same draws."""
    for mix, arm in dict.fromkeys(run[:2] for run in RUNS):
        found = {d: one for d in range(3) if (one := study.read(f"{mix}-{arm}-{d}"))}
        for name, size in MIXES[mix].items() if found else ():
            ours = [one["heads"][name] for one in found.values()]
            alone = [one for d in found if (one := lone.read(f"palm-{name}-{size}-{d}"))]
            for key in ours[0]:
                means = [f"{fmean(one[key] for one in side):.3f}" for side in (ours, alone) if side]
                print(f"{mix}, {arm}, {len(found)} draws: {name} {key}", " against ".join(means))
        if found:
            print(f"{mix}, {arm}: {fmean(one['seconds'] for one in found.values()):.0f} s")


def main() -> None:
    study, lone = Ledger(FOLDER), Ledger(ROOT / "runs" / "little_data")
    for mix, arm, draw in RUNS:
        for name, size in MIXES[mix].items():
            measure = partial(trained, SETS[name], SETS[name].sample(size, draw), draw)
            lone.fill(f"palm-{name}-{size}-{draw}", measure)
        study.fill(f"{mix}-{arm}-{draw}", partial(joint, mix, arm, draw))
    print_rows(study, lone)


if __name__ == "__main__":
    main()

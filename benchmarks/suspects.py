"""How many wrong labels `palm check --suspects` finds, when some of CLINC150's are flipped.

PALM_DATA=data python -m benchmarks.suspects [--seed 0]
"""

import argparse
import os
import random
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.samples import ENCODER
from palm.job.reading import read_job
from palm.tools.check.audit import audit

FLIPPED = 0.05
TOPS = (0.03, 0.05, 0.07)


def flip(labels: list[str], seed: int) -> dict[int, str]:
    """For a share of the rows, any other label with equal chance."""
    draw, names = random.Random(seed), sorted(set(labels))
    rows = draw.sample(range(len(labels)), round(FLIPPED * len(labels)))
    return {row: draw.choice([name for name in names if name != labels[row]]) for row in rows}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    seed = parser.parse_args().seed
    source = Path(os.environ["PALM_DATA"], "clinc150", "train.tsv")
    header, *lines = source.read_text("utf-8").splitlines()
    rows = [line.split("\t") for line in lines]
    flips = flip([label for label, _ in rows], seed)
    lines = [f"{flips.get(at, label)}\t{text}" for at, (label, text) in enumerate(rows)]
    with TemporaryDirectory() as folder:
        train = Path(folder, "train.tsv")
        train.write_text("\n".join([header, *lines, ""]), "utf-8")
        task = {"train": train, "heads": {"intent": "classify"}}
        job = {"backbone": ENCODER, "output": Path(folder, "run"), "tasks": {"clinc": task}}
        suspects = audit(read_job(job, []), suspects=True)["suspects"]["heads"]["intent"]
    ranked = [suspect["line"] - 2 for suspect in suspects]
    print(f"{len(flips):,} of {len(rows):,} labels flipped; {len(ranked):,} suspects.")
    print("| Top rows | Flips among them | Share of all flips |\n| ---: | ---: | ---: |")
    for top in TOPS:
        found = len(flips.keys() & ranked[: round(top * len(rows))])
        print(f"| {top:.0%} | {found:,} | {found / len(flips):.1%} |")


if __name__ == "__main__":
    main()

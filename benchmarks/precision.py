"""Scores on ATIS and SST-2 with bfloat16 products and with float32 ones, seed by seed.

    PALM_DATA=data PALM_THREADS=1 python -m benchmarks.precision [--seeds 3]

On a processor without bfloat16 the products are imitated, as in the tests.
Results are kept in runs/precision, so it can be stopped and started again.
"""

import argparse
import os
from functools import partial
from pathlib import Path
from statistics import fmean

import pytest
import yaml

import palm
from benchmarks.ledger import Ledger, Result
from benchmarks.samples import ROOT
from tests.kernels.narrow import provide_bfloat16

JOBS = {
    "atis": (2, "test", {"intent": "accuracy", "slots": "f1"}),
    "sst2": (1, "dev", {"sentiment": "accuracy"}),
}
"""For each job in configs/: its epochs, the split that is scored, and each head's metric."""
PRECISIONS = ("fp32", "bf16")


def trained(name: str, precision: str, seed: int, scratch: Path) -> Result:
    epochs, split, metrics = JOBS[name]
    written = (ROOT / "configs" / f"{name}.yaml").read_text()
    job = yaml.safe_load(written.replace("../data", os.environ["PALM_DATA"]))
    settings = {"epochs": epochs, "seed": seed, "precision": precision}
    with pytest.MonkeyPatch.context() as patch:
        provide_bfloat16(patch)
        results = palm.train(
            job, f"output={scratch}", *(f"trainer.{k}={v}" for k, v in settings.items())
        )
    return {head: results[split][head][metric] for head, metric in metrics.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    seeds, ledger = range(parser.parse_args().seeds), Ledger(ROOT / "runs" / "precision")
    for seed in seeds:
        for name in JOBS:
            for precision in PRECISIONS:
                ledger.fill(f"{name}-{precision}-{seed}", partial(trained, name, precision, seed))
    print("| Job | Head | Precision | By seed | Mean |")
    for name, (_, _, metrics) in JOBS.items():
        for head in metrics:
            for precision in PRECISIONS:
                runs = [ledger.read(f"{name}-{precision}-{seed}") for seed in seeds]
                scores = [run[head] for run in runs if run]
                each = ", ".join(f"{score:.3f}" for score in scores)
                print(f"| `{name}` | {head} | {precision} | {each} | {fmean(scores):.3f} |")


if __name__ == "__main__":
    main()

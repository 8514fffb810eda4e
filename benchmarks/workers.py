"""Two workers of one core each against one worker, on MiniLM-L6 and SST-2. Needs two idle cores.

PALM_DATA=data python -m benchmarks.workers [--steps 40] [--batch-size 32]
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SETUPS = ((1, 1), (2, 1), (1, 2))
"""Workers, and threads for each."""


def measure(folder: Path, workers: int, threads: int, steps: int, batch_size: int) -> float:
    """Tokens a second, as `palm train` reports them."""
    output = folder / f"{workers}x{threads}"
    task = {
        "train": str(Path(os.environ["PALM_DATA"], "sst2/train.tsv").resolve()),
        "reader": {"text": "text_a"},
        "heads": {"sentiment": {"type": "classify", "label": "label"}},
    }
    job = {
        "backbone": {"pretrained": MODEL},
        "output": str(output),
        "tasks": {"sst2": task},
        "trainer": {"steps": steps, "batch_size": batch_size, "device": "cpu"},
    }
    (folder / "job.yaml").write_text(yaml.safe_dump(job), encoding="utf-8")
    cores = sorted(os.sched_getaffinity(0))[: workers * threads]
    subprocess.run(
        [sys.executable, "-m", "palm", "train", folder / "job.yaml", "--workers", str(workers)],
        env=os.environ | {"PALM_THREADS": str(threads)},
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
        check=True,
    )
    return float(json.loads((output / "results.json").read_bytes())["tokens_per_second"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--batch-size", type=int, default=32)
    options = vars(parser.parse_args())
    if "PALM_DATA" not in os.environ or len(os.sched_getaffinity(0)) < 2:
        parser.error("it needs two cores, and PALM_DATA set to the folder that holds sst2/")
    with TemporaryDirectory() as folder:
        speeds = [measure(Path(folder), *setup, **options) for setup in SETUPS]
    print("| Workers | Cores each | Tokens/s | Against one core |\n| ---: | ---: | ---: | ---: |")
    for (workers, threads), speed in zip(SETUPS, speeds, strict=True):
        print(f"| {workers} | {threads} | {speed:,.0f} | {speed / speeds[0]:.2f}× |")


if __name__ == "__main__":
    main()

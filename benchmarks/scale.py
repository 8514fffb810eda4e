"""Time and peak memory of preparing large training files, and the memory of `palm predict`.

    python -m benchmarks.scale [--rows 100000 1000000] [--predict-rows 10000 100000]

Each figure is of a whole fresh process, from Python's start to its end.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from palm.hub import locate

MODEL = "google/bert_uncased_L-2_H-128_A-2"
WORKLOADS = {".tsv": "classify, TSV", ".jsonl": "classify + tag, JSON Lines"}
PALM = ("-c", "from palm.cli import main; main()")


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} | {self.cpu_seconds:.1f} | {self.megabytes:,.0f}"


def sentences(count: int) -> Iterator[list[str]]:
    """Rows of 6 to 18 words drawn by Zipf's law. Every fourth word in rank is two run together."""
    vocabulary = (locate(MODEL, weights=False) / "vocab.txt").read_text("utf-8").split()
    known = [word for word in vocabulary if len(word) > 1 and word.isascii() and word.isalpha()]
    words = [word + known[rank // 2] * (rank % 4 == 3) for rank, word in enumerate(known)]
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    draw = random.Random(0)
    for _ in range(count):
        yield draw.choices(words, cum_weights=weights, k=draw.randint(6, 18))


def write_rows(path: Path, count: int) -> Path:
    with path.open("w", encoding="utf-8") as file:
        if path.suffix == ".tsv":
            file.write("label\ttext\n")
        for words in sentences(count):
            label = f"class{len(words)}"
            if path.suffix == ".tsv":
                file.write(f"{label}\t{' '.join(words)}\n")
            else:
                tags = [f"B-{word[0]}" if len(word) > 7 else "O" for word in words]
                file.write(json.dumps({"tokens": words, "label": label, "tags": tags}) + "\n")
    return path


def prepare(path: Path, vocabulary: Path) -> None:
    """All that a job does with a training file before its first step, and then some batches."""
    # Imported here: a child's peak memory starts from its parent's, which must stay small.
    import numpy as np

    from palm.datasets.dataset import Dataset, learn_labels
    from palm.readers.reader import Reader
    from palm.readers.tokenizers.tokenizer import Tokenizer
    from palm.targets import make_target

    targets = {"label": make_target("classify", {"label": "label"})}
    if path.suffix == ".jsonl":
        targets["tags"] = make_target("tag", {"label": "tags"})
    reader = Reader(Tokenizer.load(vocabulary))
    reader.bind(targets)
    learn_labels(path, reader, targets)
    for target in targets.values():
        target.settle()
    dataset = Dataset.read(path, reader, targets)

    draws = np.random.default_rng(0).integers(len(dataset), size=(200, 32))
    start = time.perf_counter()
    for rows in draws:
        dataset.batches(rows, limit=32, seed=0, epoch=0)
    milliseconds = (time.perf_counter() - start) / len(draws) * 1000
    print(json.dumps({"rows": len(dataset), "batch": milliseconds, "of": dataset.fingerprint}))


def measure(arguments: Sequence[object], output: Path) -> Cost:
    """Run Python with these arguments, writing its standard output to a file."""
    environment = {**os.environ, "PALM_DATA_CACHE": str(output.parent / "cache")}
    start = time.perf_counter()
    with output.open("w") as file, tempfile.TemporaryFile("w+") as log:
        command = [sys.executable, *map(str, arguments)]
        child = subprocess.Popen(command, stdout=file, stderr=log, env=environment)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            log.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{log.read()}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak / 1e6)


def report_preparing(folder: Path, sizes: Sequence[int]) -> None:
    print("| Heads and file | Rows | Cache | Seconds | CPU seconds | Peak MB | ms a batch |")
    print("| --- | ---: | --- | ---: | ---: | ---: | ---: |")
    output, vocabulary = folder / "output", locate(MODEL, weights=False) / "vocab.txt"
    for suffix, workload in WORKLOADS.items():
        for size in sizes:
            path = write_rows(folder / f"train{suffix}", size)
            seen = set()
            for state in ("cold", "warm"):
                cost = measure(["-m", "benchmarks.scale", "--prepare", path, vocabulary], output)
                result = json.loads(output.read_text())
                seen.add((result["rows"], result["of"]))
                if result["rows"] != size or len(seen) > 1:
                    sys.exit(f"{size} rows were written, but the data sets were {seen}.")
                print(f"| {workload} | {size:,} | {state} | {cost} | {result['batch']:.2f} |")


def report_predicting(folder: Path, sizes: Sequence[int]) -> None:
    job = {
        "backbone": {"pretrained": MODEL},
        "output": "run",
        "tasks": {"task": {"train": "few.tsv", "heads": {"label": {"type": "classify"}}}},
        "trainer": {"steps": 2},
    }
    output = folder / "output"
    write_rows(folder / "few.tsv", 200)
    (folder / "job.yaml").write_text(json.dumps(job))
    measure([*PALM, "train", folder / "job.yaml"], output)
    # Once unmeasured, so that no figure includes compiling the kernels.
    measure([*PALM, "predict", folder / "run", folder / "few.tsv"], output)
    print("\n| Rows predicted | Seconds | CPU seconds | Peak MB |\n| ---: | ---: | ---: | ---: |")
    for size in sizes:
        path = write_rows(folder / "predict.tsv", size)
        cost = measure([*PALM, "predict", folder / "run", path], output)
        with output.open() as lines:
            if (answers := sum(1 for _ in lines)) != size:
                sys.exit(f"{size} rows got {answers} answers.")
        print(f"| {size:,} | {cost} |")


def main() -> None:
    parser = argparse.ArgumentParser(description="How preparing and predicting grow with a file.")
    parser.add_argument("--rows", type=int, nargs="*", default=[100_000, 1_000_000])
    parser.add_argument("--predict-rows", type=int, nargs="*", default=[10_000, 100_000])
    parser.add_argument("--prepare", type=Path, nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.prepare:
        prepare(*options.prepare)
        return
    with tempfile.TemporaryDirectory() as folder:
        if options.rows:
            report_preparing(Path(folder), options.rows)
        if options.predict_rows:
            report_predicting(Path(folder), options.predict_rows)


if __name__ == "__main__":
    main()

"""Export trained runs, time them on SST-2's sentences, and print the tables."""

import argparse
import os
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import palm
from benchmarks.inference import tables
from palm.config.machine import thread_count
from palm.inference.manifest import Manifest
from palm.readers.formats import read_rows

_JOB = Path(__file__).parents[2] / "configs/mixed.yaml"
_TIMINGS = {
    "sentence": tables.sentence,
    "file": tables.file,
    "sharing": tables.sharing,
    "server": tables.server,
}
_PARTS = ("scores", *_TIMINGS)
# palm sets these for Paddle, so every side gets them.
_KEEP_FREED_MEMORY = {f"MALLOC_{name}_THRESHOLD_": str(1 << 30) for name in ("MMAP", "TRIM")}


def train_mixed(data: Path, output: Path) -> Path:
    print(f"No run was given, so {_JOB.name} is trained first.", file=sys.stderr)
    files = {f"atis.{split}": f"atis/joint/{split}.jsonl" for split in ("train", "dev", "test")}
    files |= {f"sst2.{split}": f"sst2/{split}.tsv" for split in ("train", "dev")}
    paths = [f"tasks.{key}={data / file}" for key, file in files.items()]
    palm.train(_JOB, f"output={output}", *paths)
    return output


def measure(runs: list[Path], data: Path, scratch: Path, parts: list[str]) -> None:
    heads = {run: Manifest.open(run).heads() for run in runs}
    timed = max(runs, key=lambda run: (tables.HEAD in heads[run], len(heads[run])))
    if tables.HEAD not in heads[timed]:
        raise SystemExit(f"Give a run with the head {tables.HEAD!r}, such as that of {_JOB.name}.")
    if "scores" in parts:
        out = scratch / "scored"
        reports = {run.name: palm.export_model(run, out, format="onnx", int8=True) for run in runs}
        print(tables.int8_scores(reports), end="\n\n", flush=True)
    texts, others = (
        [row["text_a"] for row in read_rows(palm.Source(str(data / f"sst2/{split}.tsv")))]
        for split in ("dev", "train")
    )
    setting = tables.Setting(Manifest.open(timed).folder, texts, others, scratch)
    for part, table in _TIMINGS.items():
        if part in parts:
            print(table(setting), end="\n\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.inference", description=__doc__)
    parser.add_argument("runs", nargs="*", type=Path, help=f"default: train {_JOB.name}")
    parser.add_argument("--only", action="append", choices=_PARTS, help="may be repeated")
    parser.add_argument("--data", default=os.environ.get("PALM_DATA"), help="default: PALM_DATA")
    arguments = parser.parse_args()
    data = Path(arguments.data or ".").resolve()
    if not (data / "sst2/dev.tsv").is_file():
        parser.error("set PALM_DATA or --data to the folder that holds sst2/dev.tsv")
    os.environ.update(_KEEP_FREED_MEMORY)
    packages = ("paddlepaddle", "onnxruntime", "torch", "transformers")
    print(f"{thread_count()} threads; {', '.join(f'{p} {version(p)}' for p in packages)}.\n")
    with tempfile.TemporaryDirectory() as scratch:
        runs = arguments.runs or [train_mixed(data, Path(scratch, "mixed"))]
        measure(runs, data, Path(scratch), arguments.only or list(_PARTS))


if __name__ == "__main__":
    main()

"""What `palm shrink` gains and loses, on rows that its search never saw.

    PALM_DATA=data python -m benchmarks.shrinking [CASE...] [--only shrink|speed]

Runs, shrunk models and bundles are kept in runs/shrinking, and are not made twice.
"""

import argparse
import json
import os
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import palm
from benchmarks.inference import peer
from benchmarks.inference.sides import (
    BATCH_SIZE,
    Side,
    batched,
    bundles,
    by_length,
    elsewhere,
    side_by_side,
)
from benchmarks.ledger import Ledger, Result
from benchmarks.samples import ROOT
from palm.inference.manifest import Manifest
from palm.readers.formats import read_rows

ROUNDS = 7
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


class Case(NamedTuple):
    task: str
    """Also the name of its job in configs/."""
    splits: dict[str, str | float]
    head: str
    """The only one that the peer has."""
    overrides: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()


_ATIS: dict[str, str | float] = {s: f"atis/joint/{s}.jsonl" for s in ("train", "dev", "test")}
CASES = {
    "atis": Case("atis", _ATIS, "intent"),
    # SST-2's test labels are not among the data, so its dev file is the test.
    "sst2": Case(
        "sst2", {"train": "sst2/train.tsv", "dev": 0.125, "test": "sst2/dev.tsv"}, "sentiment"
    ),
    "multilingual": Case(
        "atis",
        _ATIS,
        "intent",
        (f"backbone.pretrained={MULTILINGUAL}", "trainer.epochs=0.3"),
        ("--vocabulary-only",),
    ),
}


def shrink(case: Case, data: Path, folder: Path, _scratch: Path) -> Result:
    run, small = folder / "run", folder / "small"
    if not (run / "results.json").exists():
        files = {
            s: data / name if isinstance(name, str) else name for s, name in case.splits.items()
        }
        keys = [f"tasks.{case.task}.{split}={file}" for split, file in files.items()]
        job = ROOT / f"configs/{case.task}.yaml"
        palm.train(job, f"output={run}", *keys, *case.overrides, overwrite=True)
    command = [sys.executable, "-m", "palm", "shrink", str(run), str(small), *case.flags]
    before = os.times().children_user
    printed = subprocess.check_output([*command, "--overwrite", "--json"])
    return {**json.loads(printed), "seconds": os.times().children_user - before}


def print_scores(name: str, report: Result, case: Case, data: Path, folder: Path) -> None:
    print(f"\n{name}, in {report['seconds']:.0f} processor seconds")
    for at, one in enumerate(report["tried"]):
        shape = ", ".join(f"{one[key]:,} {key}" for key in ("layers", "units", "words", "bytes"))
        verdict = "chosen" if at == report["chosen"] else "fits" if one["fits"] else "loses more"
        print(f"  {shape}: dev {_listed(one['scores'])}; {verdict if at else 'original'}")
    bundle = int8(folder, "small")
    scores = palm.load(bundle).evaluate(data / str(case.splits["test"]))
    size = sum(file.stat().st_size for file in bundle.iterdir())
    for head, of in report["heads"].items():
        tests = [*of["test"], scores[head][of["metric"]]]
        sides = dict(zip(("original", "shrunk", f"int8 ({size:,} bytes)"), tests, strict=True))
        print(f"  test, {head} {of['metric']}: {_listed(sides)}")


def print_speed(name: str, case: Case, data: Path, folder: Path) -> None:
    """The peer has the unshrunk weights, and its rows are sorted before the clock starts."""
    rows = read_rows(palm.Source(str(data / str(case.splits["test"]))))
    texts = [row.get("text_a") or " ".join(row["tokens"]) for row in rows]
    model, plain = folder / "run/model", folder / "peer-int8.onnx"
    if not plain.exists():
        elsewhere(peer.export, model, case.head, folder / "peer.onnx", plain)
    ordered = by_length(texts, model)
    theirs = partial(peer.on_onnx_runtime, model, case.head, plain)
    sides: dict[str, tuple[Any, Any]] = {
        "the plain export": (theirs, batched(ordered, BATCH_SIZE)),
        "the same, a thread to a batch": (partial(side_by_side, theirs), [ordered]),
    }
    ours = {"palm": int8(folder, "run"), "palm, shrunk": int8(folder, "small")}
    if len(Manifest.open(model).heads()) > 1:
        ours[f"palm, shrunk, {case.head} alone"] = int8(folder, "small", case.head)
    for title, bundle in ours.items():
        sides[title] = partial(bundles, bundle, head=case.head, task=None), [texts]
    with ExitStack() as stack:
        running = {side: stack.enter_context(Side(make)) for side, (make, _) in sides.items()}
        _warming, *rounds = (
            [running[side].time(work).seconds for side, (_, work) in sides.items()]
            for _ in range(1 + ROUNDS)
        )
    print(f"\n{name}: {len(texts)} sentences in int8, the median of {ROUNDS} rounds")
    for at, side in enumerate(sides):
        speed = len(texts) / median(seconds[at] for seconds in rounds)
        ratios = [[seconds[other] / seconds[at] for seconds in rounds] for other in (0, 1)]
        times = [f"{median(of):.2f} ({min(of):.2f} to {max(of):.2f})" for of in ratios]
        print(f"  {side}: {speed:,.0f} a second; times the two peers: {' and '.join(times)}")


def int8(folder: Path, source: str, *heads: str) -> Path:
    if not (bundle := folder / "-".join([source, *heads, "int8"])).exists():
        export = partial(palm.export_model, format="onnx", int8=True, heads=heads or None, dev={})
        elsewhere(export, folder / source, bundle)
    return bundle


def _listed(scores: dict[str, float]) -> str:
    return ", ".join(f"{name} {100 * score:.1f}" for name, score in scores.items())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.shrinking")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}")
    parser.add_argument("--only", choices=("shrink", "speed"))
    parser.add_argument("--folder", type=Path, default=ROOT / "runs/shrinking")
    arguments, data = parser.parse_args(), Path(os.environ["PALM_DATA"]).resolve()
    # palm sets these for Paddle, so every side gets them.
    os.environ.update({f"MALLOC_{name}_THRESHOLD_": str(1 << 30) for name in ("MMAP", "TRIM")})
    ledger = Ledger(arguments.folder)
    for name in arguments.cases or CASES:
        case, folder = CASES[name], arguments.folder.resolve() / name
        ledger.fill(name, partial(shrink, case, data, folder))
        if arguments.only != "speed" and (report := ledger.read(name)):
            print_scores(name, report, case, data, folder)
        # Fewer words make a model smaller, not faster.
        if arguments.only != "shrink" and "--vocabulary-only" not in case.flags:
            print_speed(name, case, data, folder)


if __name__ == "__main__":
    main()

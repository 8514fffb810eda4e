"""Does `palm shrink` keep to its limit on taggers of 350 labelled rows and some unlabelled text?

    PALM_DATA=data PALM_THREADS=1 python -m benchmarks.shrinking_taggers [CASE ...]

Dev and test are ATIS's own, or else halves of the set's scored file. Speeds are of int8 bundles.
Results are kept in runs/shrinking_taggers.
"""

import argparse
import json
import os
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

import palm
from benchmarks.inference.products import product_share
from benchmarks.ledger import Ledger, Result, timed
from benchmarks.samples import ENCODER, ROOT, SETS, Rows
from palm.readers.formats import read_rows

CASES = ("atis", "ewt_tags", "wnut17")
_LABELLED, _TEXTS, _TIMED = 350, 3000, 256


def splits_of(case: str) -> dict[str, Rows]:
    if case == "atis":
        files = (
            f"{os.environ['PALM_DATA']}/atis/joint/{s}.jsonl" for s in ("train", "dev", "test")
        )
        train, dev, test = (
            [
                {"text": row["tokens"], "label": row["slots"], "intent": row["intent"]}
                for row in read_rows(palm.Source(file))
            ]
            for file in files
        )
    else:
        held_out = replace(SETS[case], scored_rows=sys.maxsize).held_out()
        train, dev, test = SETS[case].sample(sys.maxsize, 0), held_out[::2], held_out[1::2]
    texts = [{"text": row["text"]} for row in train[_LABELLED:][:_TEXTS]]
    return {"train": train[:_LABELLED], "dev": dev, "test": test, "unlabelled": texts}


def shrunk(case: str, folder: Path) -> Result:
    splits, run, small = splits_of(case), folder / "run", folder / "small"
    files = {split: folder / f"{split}.jsonl" for split in splits}
    for split, rows in splits.items():
        files[split].write_text("".join(json.dumps(row) + "\n" for row in rows))
    heads = {"tags": {"type": "tag", "label": "label"}}
    heads |= {"intent": {"type": "classify", "label": "intent"}} if case == "atis" else {}
    flags = "--unlabelled", files.pop("unlabelled"), "--json"
    task = {**files, "reader": {"text": "text"}, "heads": heads}
    palm.train({"backbone": ENCODER, "output": run, "tasks": {case: task}})
    command = [sys.executable, "-m", "palm", "shrink", run, small, *flags]
    report = json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)  # type: ignore[arg-type]
    if report["chosen"] is None:
        return report
    texts, bundles = [" ".join(row["text"]) for row in splits["test"][:_TIMED]], []
    for model in (run, small):
        bundles.append(folder / f"{model.name}-int8")
        palm.export_model(model, bundles[-1], format="onnx", int8=True, dev={})
    predictors = list(map(palm.load, bundles))
    rounds = ([timed(one.predict, texts)[1] for one in predictors] for _ in range(5))
    speed = median(before / after for before, after in rounds)
    return report | {"speed": speed, "products": [product_share(one, texts) for one in bundles]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES)
    ledger = Ledger(ROOT / "runs" / "shrinking_taggers")
    for case in parser.parse_args().cases:
        ledger.fill(case, partial(shrunk, case))
        if (found := ledger.read(case)) and found["chosen"] is not None:
            chosen, shares = found["tried"][found["chosen"]], found["products"]
            print(f"{case}: {chosen['layers']} x {chosen['units']}, {found['speed']:.2f} times")
            print("  on test:", {head: one["test"] for head, one in found["heads"].items()})
            print(f"  matrix products take {shares[0]:.0%}, and then {shares[1]:.0%}")
        elif found:
            print(f"{case}: nothing fits")


if __name__ == "__main__":
    main()

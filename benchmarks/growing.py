"""What a finished model keeps and learns when it gains a task or a label, with its data gone.

    PALM_DATA=data PALM_THREADS=1 python -m benchmarks.growing [tasks] [labels]

Results are kept in runs/growing. The lone models to compare with are those of `little_data`.
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, cast

import palm
from benchmarks.ledger import Ledger, Result
from benchmarks.little_data import judge
from benchmarks.samples import ENCODER, ROOT, SETS, Rows

FOLDER = ROOT / "runs" / "growing"
NEW_ROWS = 60
HELD_BACK = {"clinc150": (750, "pay_bill"), "conll04": (300, "Org")}


def train(name: str, rows: Rows, output: Path, *overrides: str, **start: Any) -> palm.Predictor:
    task = SETS[name].task(name, rows, output.with_suffix(".data"))
    task["heads"][name].pop("labels", None)
    palm.train({**start, "output": output, "tasks": {name: task}}, *overrides, resume=True)
    return palm.load(output)


def without(rows: Rows, label: str) -> Rows:
    """As they were annotated before the label was thought of."""
    if isinstance(rows[0]["label"], str):
        return [row for row in rows if row["label"] != label]
    return [row | {"label": [one for one in row["label"] if one["label"] != label]} for row in rows]


def first_model(name: str) -> Path:
    size, label = HELD_BACK[name]
    train(name, without(SETS[name].sample(size, 0), label), FOLDER / name, backbone=ENCODER)
    return FOLDER / name


def add_task(name: str, draw: int, folder: Path) -> Result:
    rows, seed = SETS[name].sample(300, draw), f"trainer.seed={draw}"
    model = train(name, rows, folder / "run", seed, extend=first_model("clinc150"))
    return judge(model, name, SETS[name])


def add_label(name: str, folder: Path, *overrides: str) -> Result:
    """All the new rows have the new label. A tagger's also have their other entities."""
    public, (size, label) = SETS[name], HELD_BACK[name]
    has_it: Callable[[Any], bool] = lambda row: without([row], label) != [row]  # noqa: E731
    seen = public.sample(size, 0)
    rows = [row for row in public.sample(15_000, 1) if has_it(row) and row not in seen][:NEW_ROWS]
    before = palm.load(first_model(name))
    after = train(name, rows, folder / "run", *overrides, start_from=first_model(name))
    held_out = public.held_out()
    return {
        "old before": _score(before, name, held_out, lambda one: one != label),
        "old after": _score(after, name, held_out, lambda one: one != label),
        "new": _score(after, name, held_out, lambda one: one == label),
    }


def _score(model: palm.Predictor, name: str, rows: Rows, counts: Callable[[str], bool]) -> float:
    """Micro F1 over the labels that count."""
    (scored,) = model.score(rows).values()
    pairs = [
        p
        for one in zip(scored.golds, scored.predictions, strict=True)
        for p in cast(Any, scored.target).pair_labels(*one)
    ]
    hits = sum(gold == guess and counts(gold) for gold, guess in pairs if gold)
    return 2 * hits / sum(counts(side) for pair in pairs for side in pair if side)


def main() -> None:
    parts, ledger = sys.argv[1:] or ["labels", "tasks"], Ledger(FOLDER)
    for name in HELD_BACK if "labels" in parts else ():
        ledger.fill(f"label-{name}", partial(add_label, name))
    for name in ("sst2", "conll04", "stsb") if "tasks" in parts else ():
        ledger.fill(f"task-{name}", partial(add_task, name, 0))
    for file in sorted(FOLDER.glob("*.json")):
        print(file.stem, ledger.read(file.stem))


if __name__ == "__main__":
    main()

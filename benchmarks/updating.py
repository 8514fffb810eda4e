"""What a finished model keeps and learns when it gains a task, a label or more rows.

    PALM_DATA=data PALM_THREADS=1 python -m benchmarks.updating [PREFIX ...]

A prefix, such as `rows` or `label-clinc150-0`, chooses among the cases. Results are kept in
runs/updating. The lone models to compare added tasks with are those of `little_data`.
"""

import json
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, cast

import palm
from benchmarks.ledger import Ledger, Result
from benchmarks.little_data import judge
from benchmarks.samples import ENCODER, ROOT, SETS, Rows

FOLDER = ROOT / "runs" / "updating"
DRAWS, NEW_ROWS = 3, 60
HELD_BACK = {"clinc150": (750, "pay_bill"), "conll04": (300, "Org")}
FEW_CLASSES = ("flight", "airfare", "ground_service", "abbreviation", "aircraft", "airline")
"""Of ATIS's intents. The last is the new one."""


class NewLabel(NamedTuple):
    """All the `new` rows have the label, and the `old` ones were annotated before it existed."""

    label: str
    old: Rows
    new: Rows
    unlabelled: Rows
    scored: Rows


def train(name: str, rows: Rows, output: Path, draw: int, **keys: Any) -> palm.Predictor:
    task = SETS[name].task(name, rows, output.with_suffix(".data"))
    task["heads"][name].pop("labels", None)
    if texts := keys.pop("unlabelled", None):
        task["unlabelled"] = file = output.with_suffix(".data") / "texts.jsonl"
        file.write_text("".join(json.dumps({"text": row["text"]}) + "\n" for row in texts))
    job = {**keys, "output": output, "tasks": {name: task}, "trainer": {"seed": draw}}
    palm.train(job, resume=True)
    return palm.load(output)


def without(rows: Rows, label: str) -> Rows:
    """As they were annotated before the label was thought of."""
    if isinstance(rows[0]["label"], str):
        return [row for row in rows if row["label"] != label]
    return [row | {"label": [one for one in row["label"] if one["label"] != label]} for row in rows]


def new_label(name: str, draw: int) -> NewLabel:
    public = SETS[name]
    if name not in HELD_BACK:
        # Its dev file has too few of the rarer intents, so other training rows are scored.
        distinct = {str(row["text"]): row for row in public.sample(5000, draw)}.values()
        *olds, new = [
            [row for row in distinct if row["label"].removeprefix("atis_") == label]
            for label in FEW_CLASSES
        ]
        return NewLabel(
            new[0]["label"],
            [row for rows in olds for row in rows[30:70]],
            new[30 : 30 + NEW_ROWS],
            [row for rows in (*olds, new) for row in rows[90:150]],
            [row for rows in (*olds, new) for row in rows[:30]],
        )
    size, label = HELD_BACK[name]
    old = public.sample(size, draw)
    rest = [row for row in public.sample(15_000, draw + DRAWS) if row not in old]
    new = [row for row in rest if without([row], label) != [row]][:NEW_ROWS]
    texts = [row for row in rest if row not in new][:size]
    return NewLabel(label, old, new, texts, public.held_out())


def first_model(name: str, case: NewLabel, draw: int) -> Path:
    output = FOLDER / f"{name}-{draw}"
    train(name, without(case.old, case.label), output, draw, backbone=ENCODER)
    return output


def add_task(name: str, draw: int, folder: Path) -> Result:
    earlier = first_model("clinc150", new_label("clinc150", 0), 0)
    model = train(name, SETS[name].sample(300, draw), folder / "run", draw, extend=earlier)
    return judge(model, name, SETS[name])


def add_label(name: str, way: str, draw: int, folder: Path) -> Result:
    """The accuracy on rows of the old classes or the old entities' F1, and the new label's F1."""
    case, output = new_label(name, draw), folder / "run"
    if way == "retrained":
        model = train(name, case.old + case.new, output, draw, backbone=ENCODER)
    elif way == "before":
        model = palm.load(first_model(name, case, draw))
    else:
        extend = {"model": first_model(name, case, draw), "replay": way == "replayed"}
        texts = case.unlabelled if way == "unlabelled" else None
        model = train(name, case.new, output, draw, extend=extend, unlabelled=texts)
    pairs = _label_pairs(model, case.scored)
    is_classifier = SETS[name].head == "classify"
    old = [pair for pair in pairs if not (is_classifier and pair[0] == case.label)]
    return {
        "old": fmean(a == b for a, b in old) if is_classifier else _f1(old, case.label.__ne__),
        "new": _f1(pairs, case.label.__eq__),
    }


def add_rows(name: str, way: str, draw: int, folder: Path) -> Result:
    """From 300 labelled rows to 600. `broken` is the share that went from right to wrong."""
    public, earlier = SETS[name], FOLDER / f"{name}-300-{draw}"
    before = train(name, public.sample(300, draw), earlier, draw, backbone=ENCODER)
    start = {"backbone": ENCODER} if way == "anew" else {"extend": earlier}
    after = train(name, public.sample(600, draw), folder / "run", draw, **start)
    was, now = (
        [gold == answer for gold, answer in _label_pairs(model, public.held_out())]
        for model in (before, after)
    )
    broken = fmean(old and not new for old, new in zip(was, now, strict=True))
    return {"before": fmean(was), "after": fmean(now), "broken": broken}


def _label_pairs(model: palm.Predictor, rows: Rows) -> list[tuple[Any, Any]]:
    (scored,) = model.score(rows).values()
    answers = zip(scored.golds, scored.predictions, strict=True)
    return [pair for one in answers for pair in cast(Any, scored.target).pair_labels(*one)]


def _f1(pairs: list[tuple[Any, Any]], counts: Callable[[str], bool]) -> float:
    hits = sum(gold == guess and counts(gold) for gold, guess in pairs if gold)
    return 2 * hits / sum(counts(side) for pair in pairs for side in pair if side)


def cases() -> Iterator[tuple[str, Callable[[Path], Result]]]:
    for draw in range(DRAWS):
        for name in ("atis_intents", *HELD_BACK):
            for way in ("before", "replayed", "unlabelled", "made-up", "retrained"):
                yield f"label-{name}-{draw}-{way}", partial(add_label, name, way, draw)
        for name in ("clinc150", "atis_intents"):
            for way in ("anew", "further"):
                yield f"rows-{name}-{draw}-{way}", partial(add_rows, name, way, draw)
    for name in ("sst2", "conll04", "stsb"):
        yield f"task-{name}", partial(add_task, name, 0)


def main() -> None:
    ledger = Ledger(FOLDER)
    for name, measure in cases():
        if name.startswith(tuple(sys.argv[1:] or [""])):
            ledger.fill(name, measure)
    for file in sorted(FOLDER.glob("*.json")):
        print(file.stem, ledger.read(file.stem))


if __name__ == "__main__":
    main()

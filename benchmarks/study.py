"""Does one MiniLM-L6 do the work of several? Each head in the merged model, against alone.

    PALM_DATA=data PALM_THREADS=1 python -m benchmarks.study [MIX[:TEXTS] ...] [--draws 0 1 2]

`TEXTS` is the number of unlabelled texts for each task. A run's own lone models are scored just
before they are merged; with text, each task is also trained by itself on the same text. Without,
the tasks are also trained jointly, with private layers. Results are kept in runs/study, and
several processes may share the work.
"""

import argparse
import time
from functools import partial, reduce
from operator import getitem
from pathlib import Path
from statistics import fmean, median
from typing import Any

import palm
from benchmarks.ledger import Ledger, Result, timed
from benchmarks.samples import ENCODER, ROOT, SETS
from palm.training.callbacks.callback import Training

_UNRELATED = {"clinc150": 300, "conll04": 300, "sst2": 300, "atis_slots": 300}
_FURTHER = {"goemotions": 300, "wnut17": 300, "atis_intents": 300, "ewt_tags": 300}
MIXES = {"four": _UNRELATED, "eight": _UNRELATED | _FURTHER}
SIDES = ("merged", "alone-with-text", "joint")
_OTHER_ROWS = 100


def tasks_of(sizes: dict[str, int], texts: int, draw: int, folder: Path) -> dict[str, Any]:
    tasks = {}
    for name, size in sizes.items():
        rows = SETS[name].sample(size, draw)
        tasks[name] = SETS[name].task(name, rows, folder)
        if texts:
            tasks[name]["unlabelled"] = SETS[name].other_texts(rows, texts, draw)
    return tasks


def judge(model: palm.Predictor) -> Result:
    """Each head's score and, of an entity tagger, the share of each other set's words it tags."""
    found: Result = {}
    for name, codec in model.codecs.items():
        target = codec.targets[name]
        found[name] = {"score": model.evaluate(SETS[name].held_out(), name)[name][target.metric]}
        tags_entities = getattr(target, "scheme", "plain") != "plain"
        for other in [other for other in _UNRELATED if tags_entities and other != name]:
            rows = [{"text": row["text"]} for row in SETS[other].held_out()[:_OTHER_ROWS]]
            tags = [tag for answer in model.predict(rows, name) for tag in answer[name]["tags"]]
            found[name][f"tagged in {other}"] = fmean(tag != "O" for tag in tags)
    return found


class ScoringLoneModels(palm.Callback):
    def __init__(self) -> None:
        self.started, self.seconds = time.process_time(), 0.0
        self.found: Result = {}

    def before_merge(self, trainer: Training) -> None:
        self.found["lone_seconds"] = time.process_time() - self.started
        codecs = {name: task.codec for name, task in trainer.tasks.items()}
        model = palm.Predictor(codecs, trainer.model.predict)
        self.found["alone"], self.seconds = timed(judge, model)


def trained(sizes: dict[str, int], texts: int, draw: int, folder: Path, **keys: Any) -> Result:
    """With no dev rows, so that nothing gives a hurt head its own layers back."""
    tasks, lone = tasks_of(sizes, texts, draw, folder), ScoringLoneModels()
    trainer = {"seed": draw, "save_every": None, **keys}
    job = {"backbone": ENCODER, "output": folder / "run", "tasks": tasks, "trainer": trainer}
    _, seconds = timed(partial(palm.train, job, callbacks=[lone]))
    model = palm.load(folder / "run")
    found = {"heads": judge(model), "seconds": seconds - lone.seconds, **lone.found}
    return found | ({"speed": speed_of_all_heads(model)} if len(tasks) > 1 else {})


def speed_of_all_heads(model: palm.Predictor) -> float:
    """On SST-2's sentences, as a share of the speed of the first head alone."""
    texts, first = [row["text"] for row in SETS["sst2"].held_out()[:128]], next(iter(model.codecs))
    rounds = ([timed(model.predict, texts, heads)[1] for heads in (first, None)] for _ in range(3))
    return median(one / every for one, every in rounds)


def print_mix(ledger: Ledger, mix: str, texts: int, draws: list[int]) -> None:
    """Each side's figure by draw, with a mean once it has them all."""

    def show(title: str, run: str, *keys: str) -> None:
        done: dict[int, Any] = {draw: ledger.read(f"{run}-{draw}") for draw in draws}
        found = {draw: reduce(getitem, keys, one) for draw, one in done.items() if one}
        cells = [f"{draw}: {value:.3f}" for draw, value in found.items()]
        cells += [f"mean {fmean(found.values()):.3f}"] if len(found) == len(draws) else []
        if found:
            print(f"    {title}:", ", ".join(cells))

    merged, joint = f"{mix}-{texts}", f"{mix}-joint"
    runs = (ledger.read(f"{side}-{draw}") for side in (merged, joint) for draw in draws)
    print(f"{mix} with {texts} texts:")
    for name, measures in next(filter(None, runs), {"heads": {}})["heads"].items():
        for key in measures:
            print(f"  {name} {key}")
            show("merged", merged, "heads", name, key)
            show("alone, without text", f"{mix}-0", "alone", name, key)
            show("alone, with the text", f"{name}-{texts}", "heads", name, key)
            show("joint, without text", joint, "heads", name, key)
    for key in ("speed", "seconds"):
        print(f"  {key}")
        show("merged", merged, key)
        show("joint, without text", joint, key)
    show("the merged run's lone models", merged, "lone_seconds")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mixes", nargs="*", default=[*MIXES, "four:1500", "eight:1500"])
    parser.add_argument("--draws", nargs="*", type=int, default=[0, 1, 2])
    parser.add_argument("--sides", nargs="*", choices=SIDES, default=SIDES)
    options, ledger = parser.parse_args(), Ledger(ROOT / "runs" / "study")
    for mix, _, count in (one.partition(":") for one in options.mixes):
        sizes, texts = MIXES[mix], int(count or 0)
        for draw in options.draws:
            if "merged" in options.sides:
                ledger.fill(f"{mix}-{texts}-{draw}", partial(trained, sizes, texts, draw))
            for name, size in sizes.items() if texts and "alone-with-text" in options.sides else ():
                ledger.fill(f"{name}-{texts}-{draw}", partial(trained, {name: size}, texts, draw))
            if "joint" in options.sides and not texts:
                jointly = partial(trained, sizes, 0, draw, merge_encoders=False)
                ledger.fill(f"{mix}-joint-{draw}", jointly)
        print_mix(ledger, mix, texts, options.draws)


if __name__ == "__main__":
    main()

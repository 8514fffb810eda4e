"""Does one MiniLM-L6 do the work of several? Each head in the merged model, against alone.

    PALM_DATA=data PALM_THREADS=1 python -m benchmarks.study [MIX[:TEXTS] ...] [--draws 0 1 2]

`TEXTS` is the number of unlabelled texts for each task. A run's own lone models are scored just
before they are merged; with text, each task is also trained by itself on the same text. Results
are kept in runs/study, and several processes may share the work.
"""

import argparse
import time
from functools import partial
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
_OTHER_ROWS = 100


def tasks_of(sizes: dict[str, int], texts: int, draw: int, folder: Path) -> dict[str, Any]:
    tasks = {}
    for name, size in sizes.items():
        rows = SETS[name].sample(size, draw)
        tasks[name] = SETS[name].task(name, rows, folder)
        if len(sizes) > 1:
            tasks[name]["private_layers"] = 0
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
        self.started = time.process_time()

    def before_merge(self, trainer: Training) -> None:
        self.lone_seconds = time.process_time() - self.started
        codecs = {name: task.codec for name, task in trainer.tasks.items()}
        self.found, self.seconds = timed(judge, palm.Predictor(codecs, trainer.model.predict))


def trained(sizes: dict[str, int], texts: int, draw: int, folder: Path) -> Result:
    """With no dev rows, and every layer shared."""
    tasks, lone = tasks_of(sizes, texts, draw, folder), ScoringLoneModels()
    trainer = {"seed": draw, "save_every": None, "merge_encoders": len(tasks) > 1}
    job = {"backbone": ENCODER, "output": folder / "run", "tasks": tasks, "trainer": trainer}
    _, seconds = timed(partial(palm.train, job, callbacks=[lone]))
    model = palm.load(folder / "run")
    if len(tasks) == 1:
        return {"heads": judge(model), "seconds": seconds}
    found = {"heads": judge(model), "alone": lone.found, "lone_seconds": lone.lone_seconds}
    return found | {"seconds": seconds - lone.seconds, "speed": speed_of_all_heads(model)}


def speed_of_all_heads(model: palm.Predictor) -> float:
    """On SST-2's sentences, as a share of the speed of the first head alone."""
    texts, first = [row["text"] for row in SETS["sst2"].held_out()[:128]], next(iter(model.codecs))
    rounds = ([timed(model.predict, texts, heads)[1] for heads in (first, None)] for _ in range(3))
    return median(one / every for one, every in rounds)


def print_mix(ledger: Ledger, mix: str, texts: int, draws: list[int]) -> None:
    """Means over the draws, beside those of the lone models on the same draws."""
    runs = {draw: one for draw in draws if (one := ledger.read(f"{mix}-{texts}-{draw}"))}
    print(f"{mix} with {texts} texts, draws {list(runs)}:")
    for name, size in MIXES[mix].items() if runs else ():
        sides = {"merged": [one["heads"] for one in runs.values()]}
        labelled = [one["alone"] for d in runs if (one := ledger.read(f"{mix}-0-{d}"))]
        same = [one["heads"] for d in runs if (one := ledger.read(f"{name}-{size}-{texts}-{d}"))]
        sides |= {"alone": labelled, "alone with the text": same}
        for key in sides["merged"][0][name]:
            means = (f"{s} {fmean(r[name][key] for r in of):.3f}" for s, of in sides.items() if of)
            print(f"  {name} {key}:", ", ".join(means))
    for key in ("seconds", "lone_seconds", "speed") if runs else ():
        print(f"  {key}: {fmean(one[key] for one in runs.values()):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mixes", nargs="*", default=[*MIXES, "four:1500", "eight:1500"])
    parser.add_argument("--draws", nargs="*", type=int, default=[0, 1, 2])
    parser.add_argument("--merged-only", action="store_true")
    options, ledger = parser.parse_args(), Ledger(ROOT / "runs" / "study")
    for mix, _, count in (one.partition(":") for one in options.mixes):
        texts = int(count or 0)
        for draw in options.draws:
            ledger.fill(f"{mix}-{texts}-{draw}", partial(trained, MIXES[mix], texts, draw))
            for name, size in MIXES[mix].items() if texts and not options.merged_only else ():
                measure = partial(trained, {name: size}, texts, draw)
                ledger.fill(f"{name}-{size}-{texts}-{draw}", measure)
        print_mix(ledger, mix, texts, options.draws)


if __name__ == "__main__":
    main()

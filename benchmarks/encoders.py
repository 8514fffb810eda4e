"""The size, speed and scores of some encoders after the same short runs, for docs/benchmarks.md.

    PALM_DATA=data PALM_THREADS=1 python -m benchmarks.encoders [ENCODER ...]

Results are kept in runs/encoders, and several processes may share the work.
"""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import palm
from benchmarks.ledger import Ledger, Result, timed
from benchmarks.samples import ENCODER, ROOT, SETS, PublicSet
from palm.training.callbacks.callback import Callback

ENCODERS = (
    ENCODER,
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "ibm-granite/granite-embedding-small-english-r2",
    "sentence-transformers/all-mpnet-base-v2",
)
SCORED = {name: replace(SETS[name], scored_rows=400) for name in ("sst2", "conll04", "stsb")}
ROWS, EPOCHS = 250, 2


class Meter(Callback):
    def __init__(self) -> None:
        self.tokens = self.parameters = 0

    def after_update(self, trainer: Any, update: Any) -> None:
        self.tokens += update.tokens
        self.parameters = sum(int(one.size) for one in trainer.model.backbone.parameters())


def measure(encoder: str, public: PublicSet, folder: Path) -> Result:
    job = {
        "backbone": encoder,
        "output": folder / "run",
        "tasks": {"head": public.task("head", public.sample(ROWS, 0), folder)},
        # So short a run would otherwise favour the taggers that are fitted by default.
        "trainer": {"epochs": EPOCHS, **({"head_start": "fitted"} if public.head == "tag" else {})},
    }
    meter, rows = Meter(), public.held_out()
    _, training = timed(partial(palm.train, job, callbacks=[meter]))
    model = palm.load(folder / "run")
    scores, scoring = timed(model.evaluate, rows, "head")
    return {
        "score": scores["head"][model.codecs["head"].targets["head"].metric],
        "parameters": meter.parameters,
        "tokens": meter.tokens,
        "training": training,
        "rows": len(rows),
        "scoring": scoring,
    }


def table_row(encoder: str, found: list[Result]) -> str:
    def rate(count: str, seconds: str) -> str:
        return f"{sum(one[count] for one in found) / sum(one[seconds] for one in found):,.0f}"

    size = f"{found[0]['parameters'] / 1e6:.0f}"
    scores = (f"{one['score']:.3f}" for one in found)
    cells = [f"`{encoder}`", size, rate("tokens", "training"), rate("rows", "scoring"), *scores]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("encoders", nargs="*", default=ENCODERS, help="hub ids or folders")
    parser.add_argument("--results", type=Path, default=ROOT / "runs" / "encoders")
    options, lines = parser.parse_args(), []
    ledger = Ledger(options.results)
    for encoder in options.encoders:
        names = {f"{encoder.replace('/', '--')}-{name}": public for name, public in SCORED.items()}
        for name, public in names.items():
            ledger.fill(name, partial(measure, encoder, public))
        if len(found := [one for name in names if (one := ledger.read(name))]) == len(names):
            lines.append(table_row(encoder, found))
    print("| Encoder | Millions | Training, tokens/s | Scoring, rows/s |", " | ".join(SCORED), "|")
    print("\n".join(lines))


if __name__ == "__main__":
    main()

"""What an embed head gains over the encoder that it starts from, with no settings.

    PALM_DATA=data PALM_THREADS=1 python -m benchmarks.vectors [classes] [scores] [pairs]

Results are kept in runs/vectors. No run has dev rows, so the rows that are scored choose nothing.
"""

import sys
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import numpy as np

import palm
from benchmarks.ledger import Ledger, Result
from benchmarks.samples import ENCODER, ROOT, SETS, Rows
from palm.targets.spelling import as_words

SEEDS = range(3)
CLINC = replace(SETS["clinc150"], scored="clinc150/test.tsv", scored_rows=4500)
STSB = replace(SETS["stsb"], scored_rows=1500)


def train(rows: Rows, folder: Path, *overrides: str) -> palm.Predictor:
    reader = {"text": "text"} | ({"text_pair": "text_pair"} if "text_pair" in rows[0] else {})
    task = {"train": rows, "reader": reader, "heads": {"vector": {"type": "embed"}}}
    palm.train({"backbone": ENCODER, "output": folder, "tasks": {"texts": task}}, *overrides)
    return palm.load(folder)


def vectors(model: palm.Predictor, rows: Rows) -> np.ndarray:
    answers = model.predict([row["text"] for row in rows])
    return np.array([answer["vector"]["vector"] for answer in answers], np.float32)


@cache
def untrained() -> palm.Predictor:
    with TemporaryDirectory() as folder:
        return train(STSB.sample(10, 0), Path(folder, "run"), "trainer.steps=0")


@cache
def scored_vectors(model: palm.Predictor) -> np.ndarray:
    return vectors(model, CLINC.held_out())


def nearest_neighbour(model: palm.Predictor, sample: Rows) -> float:
    """The share of the scored rows whose nearest row of the sample has their class."""
    nearest = (scored_vectors(model) @ vectors(model, sample).T).argmax(axis=1)
    rows = zip(CLINC.held_out(), nearest, strict=True)
    return fmean(row["label"] == sample[at]["label"] for row, at in rows)


@cache
def spearman(model: palm.Predictor) -> float:
    return model.evaluate(STSB.held_out())["vector"]["spearman"]


def intents(seed: int, folder: Path, *, as_pairs: bool) -> Result:
    sample = CLINC.sample(1500, seed)
    pairs = [{"text": row["text"], "text_pair": as_words(row["label"])} for row in sample]
    model = train(pairs if as_pairs else sample, folder / "run", f"trainer.seed={seed}")
    models = {"untrained": untrained(), "trained": model}
    return {name: nearest_neighbour(one, sample) for name, one in models.items()}


def similarities(seed: int, folder: Path) -> Result:
    model = train(STSB.sample(1000, seed), folder / "run", f"trainer.seed={seed}")
    return {"untrained": spearman(untrained()), "trained": spearman(model)}


CASES = {
    "classes": partial(intents, as_pairs=False),
    "scores": partial(similarities),
    "pairs": partial(intents, as_pairs=True),
}


def main() -> None:
    ledger = Ledger(ROOT / "runs" / "vectors")
    for case in sys.argv[1:] or CASES:
        for seed in SEEDS:
            ledger.fill(f"{case}-{seed}", partial(CASES[case], seed))
        results = [result for seed in SEEDS if (result := ledger.read(f"{case}-{seed}"))]
        print(case, {side: round(fmean(one[side] for one in results), 4) for side in results[0]})


if __name__ == "__main__":
    main()

"""Seeded samples of the public data sets, each as a task of one head on the column `label`."""

import json
import os
import random
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import palm
from palm.data.row import Row, Source
from palm.files.folders import write_text
from palm.model.frozen import frozen_vectors
from palm.readers.formats import read_rows

ROOT = Path(__file__).resolve().parent.parent
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"

Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class PublicSet:
    """`train` gives the samples. `scored` is cut to `scored_rows`, and chooses nothing."""

    head: str
    train: str
    scored: str
    text: str
    label: str = "label"
    text_pair: str | None = None
    scored_rows: int = 1000
    by_class: bool = False
    """Whether a sample has equally many rows of each class."""

    def sample(self, size: int, draw: int) -> Rows:
        rows = self._shuffled(self.train, draw)
        if not self.by_class:
            return rows[:size]
        each, seen, kept = size // len({row["label"] for row in rows}), Counter[str](), []
        for row in rows:
            seen[row["label"]] += 1
            kept += [row] * (seen[row["label"]] <= each)
        return kept

    def other_texts(self, rows: Rows, most: int, draw: int) -> Rows:
        """Training rows that are not among these, without their labels."""
        taken = {str(row["text"]) for row in rows}
        others = [row for row in self._shuffled(self.train, draw) if str(row["text"]) not in taken]
        return [{key: row[key] for key in row if key != "label"} for row in others[:most]]

    def held_out(self) -> Rows:
        return self._shuffled(self.scored, 0)[: self.scored_rows]

    def task(self, name: str, rows: Rows, folder: Path) -> dict[str, Any]:
        """A job's task that trains on these rows, which are written into the folder."""
        folder.mkdir(parents=True, exist_ok=True)
        write_text(folder / f"{name}.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
        # With one row of each class, palm would otherwise take the labels for ids.
        labels = {"labels": sorted({row["label"] for row in rows})} if self.by_class else {}
        # `benchmarks.pairs` measures bi-encoders, and the others' figures are of cross-encoders.
        pair = {"text_pair": "text_pair", "bi_encoder": False} if self.text_pair else {}
        return {
            "train": folder / f"{name}.jsonl",
            "reader": {"text": "text", **pair},
            "heads": {name: {"type": self.head, "label": "label", **labels}},
        }

    def _shuffled(self, file: str, seed: int) -> Rows:
        columns = {"text": self.text, "text_pair": self.text_pair, "label": self.label}
        columns |= {"head": "head"} if self.head == "parse" else {}
        source = Source(str(Path(os.environ.get("PALM_DATA", ROOT / "data"), file)))
        rows = [{k: row[c] for k, c in columns.items() if c} for row in read_rows(source)]
        random.Random(seed).shuffle(rows)
        return rows


def sentence_vectors(texts: list[str]) -> np.ndarray:
    """The untrained encoder's, through palm's cache."""
    reader, source = palm.Reader(palm.Tokenizer.load(ENCODER)), Source("texts")
    examples = reader.encode([Row({"text": text}, source, 0) for text in texts])
    windows = [example.windows[0] for example in examples]
    return frozen_vectors(palm.load_backbone(ENCODER), reader, windows)


def _treebank(name: str) -> tuple[str, str, str]:
    """Its dev file gives the samples."""
    start = f"ud_english_{name}/en_{name}-ud"
    return f"{start}-dev.conllu", f"{start}-test.conllu", "tokens"


_ATIS = "atis/joint/train.jsonl", "atis/joint/dev.jsonl", "tokens"
SETS = {
    "clinc150": PublicSet(
        "classify",
        "clinc150/train.tsv",
        "clinc150/dev.tsv",
        "text",
        scored_rows=1500,
        by_class=True,
    ),
    "atis_slots": PublicSet("tag", *_ATIS, "slots"),
    "atis_intents": PublicSet("classify", *_ATIS, "intent"),
    "goemotions": PublicSet("multilabel", "goemotions/train.tsv", "goemotions/dev.tsv", "text_a"),
    "sst2": PublicSet("classify", "sst2/train.tsv", "sst2/dev.tsv", "text_a"),
    "conll04": PublicSet("tag", "conll04/train.jsonl", "conll04/test.jsonl", "text", "entities"),
    "wnut17": PublicSet(
        "tag", "wnut17/wnut17train.conll", "wnut17/emerging.dev.conll", "tokens", "tags"
    ),
    "ewt_tags": PublicSet("tag", *_treebank("ewt"), "upos", scored_rows=500),
    "ewt_trees": PublicSet("parse", *_treebank("ewt"), "deprel"),
    "atis_trees": PublicSet("parse", *_treebank("atis"), "deprel"),
    "rte": PublicSet("classify", "rte/train.tsv", "rte/dev.tsv", "text_a", text_pair="text_b"),
    "stsb": PublicSet(
        "regress", "stsb/train.tsv", "stsb/dev.tsv", "text_a", text_pair="text_b", scored_rows=750
    ),
}

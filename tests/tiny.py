"""Tiny data, models and jobs, made by rule, that train in a second or so."""

import contextlib
import io
import json
import random
from pathlib import Path
from typing import NamedTuple

import yaml

import palm

VERBS = {"fly": "flight", "eat": "food", "sleep": "hotel"}
PLACES = ["paris", "rome", "oslo", "new york", "san jose"]
MOODS = {"good": "positive", "great": "positive", "bad": "negative", "awful": "negative"}
FILLERS = ["i", "want", "to", "please", "now", "the", "a", "trip"]
SIZES = {"hidden_size": 32, "layers": 2, "attention_heads": 2}
FAMILIES = {
    "mpnet": {"family": "mpnet", "position_offset": 2, "token_types": 0},
    "modernbert": {
        "family": "modernbert",
        "family_options": {"reaches": [0, 2], "rotary_bases": [1000.0, 100.0]},
    },
}
VOCABULARY = [
    *["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "in", "##s"],
    *VERBS,
    *" ".join(PLACES).split(),
    *MOODS,
    *FILLERS,
]


def rows(count, seed=0):
    """The verb gives `intent`, the place `slots`, and the adjective `mood` and `stars`.

    Seeds 1 and 2 give the dev and test files. No other repeats their texts, or those would
    be left out of the scores.
    """
    draw = random.Random(seed)
    held_out = set() if seed in (1, 2) else {row["text"] for row in rows(21, 1) + rows(19, 2)}
    made = []
    for _ in range(count):
        verb, mood = draw.choice(list(VERBS)), draw.choice(list(MOODS))
        before = [*draw.choices(FILLERS, k=draw.randrange(4)), verb, "in"]
        place = draw.choice(PLACES).split()
        while " ".join([*before, *place, mood]) in held_out:
            before.insert(0, "now")
        tokens = [*before, *place, mood]
        made.append(
            {
                "tokens": tokens,
                "text": " ".join(tokens),
                "intent": VERBS[verb],
                "slots": ["O"] * len(before) + ["B-city"] + ["I-city"] * (len(place) - 1) + ["O"],
                "mood": MOODS[mood],
                "stars": 5 - list(MOODS).index(mood),
                "language": draw.choice(["en", "fr"]),
            }
        )
    return made


def write_rows(path, content):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in content), encoding="utf-8")
    return Path(path)


def write_files(folder):
    """vocab.txt, and train.jsonl (60 rows), dev.jsonl (21), test.jsonl (19), moods.jsonl (28)."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "vocab.txt").write_text("\n".join(VOCABULARY) + "\n")
    for seed, (name, count) in enumerate({"train": 60, "dev": 21, "test": 19, "moods": 28}.items()):
        if not (folder / f"{name}.jsonl").exists():
            write_rows(folder / f"{name}.jsonl", rows(count, seed))
    return folder


def job(folder, **trainer):
    """Task `travel` (heads intent and slots; 8 updates an epoch) and `reviews` (mood; 4)."""
    folder = write_files(folder)
    length = {} if "steps" in trainer else {"epochs": 1}
    return {
        "backbone": {"tokenizer": str(folder / "vocab.txt"), **SIZES},
        "output": str(folder / "run"),
        "tasks": {
            "travel": {
                **{split: str(folder / f"{split}.jsonl") for split in ("train", "dev", "test")},
                "reader": {"text": "tokens"},
                "heads": {
                    "intent": {"type": "classify", "label": "intent"},
                    "slots": {"type": "tag", "label": "slots"},
                },
            },
            "reviews": {
                "train": str(folder / "moods.jsonl"),
                "dev": str(folder / "dev.jsonl"),
                "reader": {"text": "text"},
                "heads": {"mood": {"type": "classify", "label": "mood"}},
            },
        },
        "trainer": {**length, "batch_size": 8, "learning_rate": 3e-3, **trainer},
    }


def write_job(folder, content):
    path = Path(folder) / "job.yaml"
    path.write_text(yaml.safe_dump(content, sort_keys=False, allow_unicode=True), encoding="utf-8")
    return path


def backbone(seed=0, **options):
    from palm import runtime

    runtime.seed(seed)
    return palm.Transformer(**{"vocab_size": len(VOCABULARY), "dropout": 0.0, **SIZES, **options})


def reader(folder, **options):
    tokenizer = palm.Tokenizer.load(write_files(folder) / "vocab.txt")
    return palm.Reader(tokenizer, **{"text": "tokens", **options})


def task(folder, name="travel", heads=None, train="train.jsonl", **options):
    """By default, with the heads intent and slots, and no dropout."""
    heads = heads or {
        "intent": palm.Classify("intent", dropout=0.0),
        "slots": palm.Tag("slots", dropout=0.0),
    }
    return palm.Task(name, reader(folder), heads, train=Path(folder) / train, **options)


def weights(model):
    return {name: parameter.numpy().copy() for name, parameter in model.named_parameters()}


class Outcome(NamedTuple):
    status: int
    stdout: str
    stderr: str


def cli(*arguments):
    """Run the `palm` command in this process."""
    from palm.cli import main

    stdout, stderr, status = io.StringIO(), io.StringIO(), 0
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code or 0
    return Outcome(status, stdout.getvalue(), stderr.getvalue())

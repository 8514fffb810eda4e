"""A model with every kind of head, and ways to compare and alter bundles."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import palm
from palm.files.checksums import write_with_checksums
from tests import tiny

ROWS = [
    "fly in new york good",
    "",
    "please [MASK] in rome",
    "oslo in " * 150,
    {"text": "eat in paris", "other": "a great trip"},
    {"question": "sleep in", "context": "i want to sleep in san jose now " * 20},
]


def close_to(answers, tolerance=1e-4):
    return json.loads(
        json.dumps(answers), parse_float=lambda text: pytest.approx(float(text), abs=tolerance)
    )


def scramble(layer):
    """Fresh weights are so small and regular that a wrong graph would pass for right."""
    draw = np.random.default_rng(0)
    for parameter in layer.parameters():
        noise = draw.normal(scale=0.2, size=parameter.shape).astype("float32")
        parameter.set_value(parameter.numpy() + noise)


def save_scrambled(job, folder):
    from palm.inference.manifest import Manifest
    from palm.model.storage import load_model, save_model

    palm.train(job)
    model, codecs = load_model(Manifest.open(job["output"], allow_plugins=True))
    scramble(model)
    save_model(folder, model, codecs)
    return folder


def job_of_every_head(folder):
    job = tiny.job(folder, steps=0)
    rows = [
        {
            **row,
            "topics": [row["intent"], row["mood"]],
            "other": row["mood"],
            "text_b_neg": "trip",
            "question": "in",
            "context": row["text"],
            "answers": [{"text": "in", "answer_start": row["text"].index("in ")}],
        }
        for row in tiny.rows(20)
    ]
    train = str(tiny.write_rows(Path(folder) / "all.jsonl", rows))
    text, pair = {"text": "text"}, {"text": "text", "text_pair": "other"}
    tasks = {
        "words": (
            {"text": "tokens", "max_length": 40, "stride": 10},
            {
                "intent": {"type": "classify", "label": "intent"},
                "slots": {"type": "tag", "label": "slots", "crf": True},
            },
        ),
        "text": (
            text,
            {
                "topics": {"type": "multilabel", "label": "topics"},
                "stars": {"type": "regress", "label": "stars"},
                "topic": {"type": "embed", "label": "intent"},
                "intent_too": {"type": "classify", "share": "intent", "label": "intent"},
            },
        ),
        "pairs": (pair, {"same": {"type": "match", "label": "mood"}}),
        "ranks": (pair, {"better": {"type": "match", "pairwise": True}}),
        "vectors": (pair, {"near": {"type": "embed"}}),
        "questions": ({"max_length": 48}, {"answer": {"type": "span"}}),
        "masks": (text, {"fill": {"type": "mlm"}}),
        "helper": (text, {"mood": {"type": "classify", "label": "mood"}}),
    }
    job["tasks"] = {
        name: {"train": train, "reader": reader, "heads": heads, "auxiliary": name == "helper"}
        for name, (reader, heads) in tasks.items()
    }
    return job


def manifest_of(bundle):
    return json.loads((bundle / "palm.json").read_text())


def altered(bundle, copy, change):
    """A copy with valid checksums, after `change(manifest)`."""
    shutil.copytree(bundle, copy)
    manifest = manifest_of(copy)
    del manifest["checksum"]
    change(manifest)
    write_with_checksums(copy, "palm.json", manifest)
    return copy

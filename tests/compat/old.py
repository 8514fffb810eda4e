"""Tiny backbones, readers and trainers of the old interface, on the examples' data."""

import json
import re
from pathlib import Path

import numpy as np

import paddlepalm as palm
from paddlepalm.bridge.loading import Stored

EXAMPLES = Path(__file__).parents[2] / "examples" / "paddlepalm"
DATA = EXAMPLES / "data"
_TEXT = "".join(path.read_text() for path in sorted(DATA.glob("*.tsv")))
WORDS = [
    *["[UNK]", "[CLS]", "[SEP]", "[MASK]", "where", "when", "?", ".", "##s", "[PAD]"],
    *sorted(set(re.findall("[a-z]+", _TEXT))),
]
CONFIG = {
    "hidden_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "vocab_size": len(WORDS),
    "max_position_embeddings": 64,
    "type_vocab_size": 2,
    "hidden_act": "gelu",
    "hidden_dropout_prob": 0.0,
    "attention_probs_dropout_prob": 0.0,
    "initializer_range": 0.1,
}


def ernie(phase="train", **keys):
    return palm.backbone.ERNIE.from_config(CONFIG | keys, phase)


def reader(pretrained, task="intent", phase="train", batch_size=8, epochs=None, file=None):
    vocab = pretrained / "vocab.txt"
    if task == "slots":
        made = palm.reader.SequenceLabelReader(vocab, 32, DATA / "label_map.json", phase=phase)
    else:
        made = palm.reader.ClassifyReader(vocab, 32, phase=phase)
    split = "train" if phase == "train" else "test"
    made.load_data(file or DATA / f"{task}.{split}.tsv", batch_size, epochs)
    for name in ("position_ids", "segment_ids", "task_ids", "input_mask"):
        made.require_attr(name)
    return made


def classifier(pretrained, epochs=2, dropout=0.0, batch_size=8, **backward):
    """Ready to train, at 6 steps an epoch."""
    trainer = palm.Trainer("intent")
    loss = trainer.build_forward(
        ernie(hidden_dropout_prob=dropout), palm.head.Classify(3, 32, dropout)
    )
    schedule = palm.lr_sched.TriangularSchedualer(2, 60.5)
    trainer.build_backward(palm.optimizer.Adam(loss, 1e-2, schedule), 0.01, **backward)
    trainer.fit_reader(reader(pretrained, epochs=epochs, batch_size=batch_size))
    trainer.load_pretrain(pretrained / "params")
    return trainer


def predicting(pretrained, trainer=None):
    trainer = trainer or palm.Trainer("intent")
    trainer.build_predict_forward(ernie("predict"), palm.head.Classify(3, 32, phase="predict"))
    trainer.fit_reader(reader(pretrained, phase="predict"), "predict")
    return trainer


def logits(trainer):
    return np.array([row["logits"] for row in trainer.predict()])


def variables(folder):
    stored = Stored(folder)
    return {name: stored.read([name]) for name in stored.names}


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def column(file, name):
    header, *rows = (line.split("\t") for line in (DATA / file).read_text().splitlines())
    return [row[header.index(name)] for row in rows]


def intents():
    return list(map(int, column("intent.test.tsv", "label")))


def slots():
    """Each word is one piece, and [CLS] and [SEP] have the last tag."""
    ids = json.loads((DATA / "label_map.json").read_text())
    rows = column("slots.test.tsv", "label")
    return [[2, *(ids[tag] for tag in row.split("\x02")), 2] for row in rows]

"""Starting a classifier or tagger from a linear fit on the encoder as it is, before any update."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from palm.attrs import IGNORE, Arrays
from palm.data.row import Row, Source
from palm.model.model import Model, to_tensors
from palm.model.state import assign
from palm.runtime import paddle
from palm.supervision.linear import fit_linear
from palm.targets.spelling import as_words
from palm.training.loop import Loop
from palm.training.task import Task

log = logging.getLogger(__name__)

_MOST_FREEDOM, _FREEDOM_A_LABEL = 2.0, 50.0
_MOST_ROWS, _ROWS_A_LABEL = 4096, 10
_BATCH = 32
_TAGGED_ROWS, _WORD_FREEDOM = 256, 0.5
_FAINT = 0.3
"""A spread of each coordinate. MiniLM-L6's word vectors have 0.4, and all-mpnet-base's 0.1."""


def start_heads(trainer: Loop) -> None:
    chosen = [
        (task, name) for task in trainer.tasks.values() for name in trainer.heads_to_fit(task)
    ]
    taggers = [
        (task, name) for task in trainer.tasks.values() for name in trainer.taggers_to_fit(task)
    ]
    if not chosen and not taggers and trainer.given.get("head_start") == "fitted":
        log.warning(
            "trainer.head_start has no effect: only a new tag head, or a new classify head on one "
            "text, is fitted."
        )
    for task, name in taggers:
        _start_tagger(trainer, task, name)
        trainer.workers.align(task.heads[name])
    for task, name in chosen:
        log.info(f"Head {name!r} starts from a linear fit on the encoder's vectors.")
        _start(trainer, task, name)
        trainer.workers.align(task.heads[name])


def _start(trainer: Loop, task: Task, name: str) -> None:
    head: Any = task.heads[name]
    labels = head.target.labels
    most = max(_MOST_ROWS, _ROWS_A_LABEL * len(labels))
    vectors, ids = labelled_vectors(trainer, task, name, most)
    wanted = (ids[:, None] == np.arange(len(labels))).astype(np.float32)
    # A loose fit would leave no loss for the encoder to learn from.
    freedom = min(_MOST_FREEDOM, _FREEDOM_A_LABEL * len(labels) / len(ids))
    names = _name_vectors(trainer.model, task, name, labels)
    weight, bias = fit_linear(vectors, wanted, "softmax", freedom=freedom, names=names)
    assign(head.output.weight, weight)
    assign(head.output.bias, bias)


def _start_tagger(trainer: Loop, task: Task, name: str) -> None:
    """Encoders trained for sentence vectors may end in a norm that shrinks every token's.

    A head from small weights then takes hundreds of updates to grow. Meanwhile the encoder can
    lower the loss only by making all words look like the commonest tag.
    """
    if trainer.settings.head_start == "auto":
        vectors, _ = labelled_vectors(trainer, task, name, _BATCH)
        if len(vectors) < 2 or vectors.var(axis=0).mean() >= _FAINT**2:
            return
    head: Any = task.heads[name]
    vectors, ids = labelled_vectors(trainer, task, name, _TAGGED_ROWS)
    if len(ids):
        log.info(f"Head {name!r} starts from a linear fit on the encoder's word vectors.")
        wanted = (ids[:, None] == np.arange(len(head.target.labels))).astype(np.float32)
        weight, bias = fit_linear(vectors, wanted, "softmax", freedom=_WORD_FREEDOM)
        assign(head.output.weight, weight)
        assign(head.output.bias, bias)


def labelled_vectors(
    trainer: Loop,
    task: Task,
    head: str,
    most: int,
    of: Callable[[Arrays], np.ndarray] | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """What a head reads, or `of` gives, for each label of up to `most` rows, and those labels."""
    train = task.corpus.train
    assert train is not None
    rows = np.random.default_rng(trainer.settings.seed).permutation(len(train))[:most]
    vectors, labels = [], []
    for batch in train.batches(rows, limit=_BATCH, seed=0, epoch=0):
        read = of(batch.inputs) if of else vectors_of(trainer.model, batch.inputs, head)
        given = batch.labels[head]["labels"]
        known = given != IGNORE if given.dtype.kind == "i" else ~np.isnan(given)
        known = known.reshape(*read.shape[:-1], -1).all(axis=-1)
        vectors.append(read[known])
        labels.append(given[known])
    return np.concatenate(vectors), np.concatenate(labels)


def vectors_of(model: Model, inputs: Arrays, head: str) -> np.ndarray:
    """The first input of a head that is a dense layer."""
    with model.mode(training=False), paddle.no_grad():
        vectors, *_ = model.features(to_tensors(inputs), [head])[head].values()
    return vectors.numpy()


def _name_vectors(model: Model, task: Task, head: str, labels: Sequence[str]) -> np.ndarray:
    reader, source = task.corpus.reader, Source("labels")
    rows = [Row({reader.text or "text": as_words(label)}, source, 0) for label in labels]
    windows = [example.windows[0] for example in reader.encode(rows)]
    batches = (reader.pad(windows[at : at + _BATCH]) for at in range(0, len(windows), _BATCH))
    return np.concatenate([vectors_of(model, batch, head) for batch in batches])

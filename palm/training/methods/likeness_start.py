"""Fitting a pair head's weight on the likeness of its two texts, before any update."""

import logging

import numpy as np

from palm.attrs import Arrays
from palm.heads.likeness import Likening
from palm.model.model import to_tensors
from palm.runtime import paddle
from palm.supervision.linear import fit_linear
from palm.targets import Classes
from palm.training.loop import Loop
from palm.training.methods.head_start import labelled_vectors
from palm.training.task import Task

log = logging.getLogger(__name__)

_MOST_ROWS, _FREEDOM = 500, 2.0


def start_from_likeness(trainer: Loop) -> None:
    for task in [task for task in trainer.tasks.values() if task.corpus.train]:
        for name, head in task.heads.items():
            if isinstance(head, Likening) and head.likeness and trainer.is_untouched(name):
                log.info(f"Head {name!r} starts from how alike each pair's texts are.")
                _start(trainer, task, name, head)
                trainer.workers.align(head)


def _start(trainer: Loop, task: Task, name: str, head: Likening) -> None:
    model = trainer.model
    head.separator.set_value(np.array([task.corpus.reader.tokenizer.pair.separator], np.int64))

    def cosines(inputs: Arrays) -> np.ndarray:
        with model.mode(training=False), paddle.no_grad():
            return head.pair_cosine(model.features(to_tensors(inputs), [name])[name]).numpy()

    alike, labels = labelled_vectors(trainer, task, name, _MOST_ROWS, cosines)
    if not len(labels):
        return
    if isinstance(head.target, Classes):
        wanted = (labels[:, None] == np.arange(len(head.target.labels))).astype(np.float32)
        weight, bias = fit_linear(alike, wanted, "softmax", freedom=_FREEDOM)
    else:
        weight, bias = fit_linear(alike, labels[:, None], "value", freedom=_FREEDOM)
    head.start_from_likeness(weight[0], bias)

"""Having a stage's teachers label its rows."""

import logging
from collections.abc import Callable, Mapping
from functools import cache

import numpy as np

from palm.attrs import Arrays
from palm.datasets.rows import Rows
from palm.inference.manifest import Manifest
from palm.model.model import Model, to_tensors
from palm.runtime import paddle
from palm.supervision.fine_tuned import FineTuned
from palm.supervision.soft_labels import TeacherHead, hard_labels, soft_labels, token_vectors
from palm.supervision.sources import (
    TOKEN_VECTORS,
    LargerEncoder,
    Loaded,
    Snapshot,
    Supervision,
    Teacher,
)
from palm.targets.protocols import LearnsSoftLabels, offers
from palm.training.recipe import Stage
from palm.training.saved_teachers import load_fine_tuned, load_saved
from palm.training.task import Task

log = logging.getLogger(__name__)

StageAnswers = dict[str, list[dict[str, Arrays]]]
"""By task, supervision and head."""


def as_teacher(model: Model, tasks: Mapping[str, Task]) -> Loaded:
    def vectors(inputs: Arrays, task: str) -> np.ndarray:
        with model.mode(training=False), paddle.no_grad():
            return model.encode(to_tensors(inputs), next(iter(tasks[task].heads)))["tokens"].numpy()

    return Loaded({name: task.codec for name, task in tasks.items()}, model.predict, vectors)


def label_stage(
    stage: Stage, known: StageAnswers, load: Callable[[Snapshot | LargerEncoder, str, str], Loaded]
) -> StageAnswers:
    """What each teacher says, unless that is `known` from a checkpoint.

    `load` gives the model of a teacher that exists only within the run, for a task and head.
    """

    load = cache(load)
    saved = cache(load_saved)

    def ask(task: str, supervision: Supervision, head: str) -> Arrays:
        teacher, rows = supervision.teachers[head], supervision.rows
        remembered = {} if teacher.answers is None else teacher.answers
        if (key := rows.dataset.fingerprint) not in remembered:
            model = teacher.model
            if isinstance(model, Manifest):
                model = saved(model.folder)
            elif isinstance(model, FineTuned):
                model = load_fine_tuned(model)
            elif not isinstance(model, Loaded):
                model = load(model, task, head)
            remembered[key] = _label(rows, model, teacher, task, head)
        return remembered[key]

    answers: StageAnswers = {}
    for task, feed in stage.feeds.items():
        had = known.get(task) or [{} for _ in feed.supervisions]
        answers[task] = [
            {head: own.get(head) or ask(task, one, head) for head in one.teachers}
            for one, own in zip(feed.supervisions, had, strict=True)
        ]
    return answers


def _label(rows: Rows, model: Loaded, teacher: Teacher, task: str, head: str) -> Arrays:
    if head == TOKEN_VECTORS:
        return token_vectors(rows, model, task)
    # A merge asks the model itself about many small sets of rows.
    if not isinstance(teacher.model, Snapshot):
        log.info(f"The teacher of head {head!r} labels {len(rows):,} rows.")
    theirs = TeacherHead(teacher.output, model.codecs, rows.codec, head)
    is_soft = offers(rows.codec.targets[head], LearnsSoftLabels)
    labels = (soft_labels if is_soft else hard_labels)(rows, model, theirs, teacher)
    for warning in theirs.source.warnings():
        log.warning(warning)
    return labels

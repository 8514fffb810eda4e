"""Distillation: a head also learns from the outputs of a saved model."""

import logging
import os
from collections.abc import Callable
from functools import partial
from typing import cast

import numpy as np

from palm.attrs import IGNORE
from palm.backbones.backbone import Tensors
from palm.config.schema import TeacherSpec
from palm.config.section import validate
from palm.data.padding import padded
from palm.datasets.arrays import Runs
from palm.datasets.dataset import Batch, Dataset
from palm.datasets.scoring import chunks
from palm.errors import PalmError, suggest
from palm.heads.head import Loss, Losses
from palm.inference.manifest import Manifest
from palm.inference.predictor import Predictor
from palm.model.opening import open_predictor
from palm.model.trees import Tree
from palm.runtime import Tensor, nn
from palm.training.callbacks import Callback
from palm.training.loop import Loop
from palm.training.methods.teacher import Teacher
from palm.training.methods.unlabelled import training_rows
from palm.training.task import Task

log = logging.getLogger(__name__)
F = nn.functional


class Distillation(Callback):
    """Mixes a teacher into one head's loss. A row with no label learns from the teacher alone.

    Args:
        student: The name of a classify, multilabel, regress or tag head.
        model: A run folder, a model folder or a bundle. It answers each training row once.
        head: Its head to learn from; by default the student's namesake, or the only one.
        weight: The teacher's share of a labelled row's loss at the first update.
        final_weight: That share at the last update. It moves in a straight line.
        temperature: Divides both models' logits, so that the unlikely labels count for more.
    """

    _warns = True

    def __init__(
        self,
        student: str,
        model: str | os.PathLike[str],
        *,
        head: str | None = None,
        weight: float = 1.0,
        final_weight: float = 0.0,
        temperature: float = 1.0,
        allow_plugins: bool = False,
    ) -> None:
        self.student = student
        keys = {"weight": weight, "final_weight": final_weight, "temperature": temperature}
        self.spec = validate(TeacherSpec, {"model": os.fspath(model), "head": head, **keys})
        self._allow_plugins = allow_plugins
        checksum = Manifest.open(self.spec.model, allow_plugins=allow_plugins).checksum
        self._identity = {**self.spec.model_dump(include={"head", *keys}), "model": checksum}
        self._task: Task | None = None

    def on_start(self, trainer: Loop) -> None:
        if trainer.step < trainer.plan.steps:
            self._prepare(trainer)

    def on_batch(self, trainer: Loop, task: Task, batch: Batch) -> None:
        if self.student not in task.heads:
            return
        self._prepare(trainer)
        if self._teaching.by_word:
            real, places = self._windows.select(batch.windows)
            lessons = padded(self._lessons[places], real, "float32", np.nan)
        else:
            lessons = self._lessons[batch.windows]
        labels = batch.labels[self.student]
        known, given = ~np.isnan(lessons), labels["labels"]
        labelled = given != IGNORE if given.dtype.kind == "i" else ~np.isnan(given)
        progress = min(trainer.step / max(trainer.plan.steps - 1, 1), 1)
        weight = self.spec.weight + (self.spec.final_weight - self.spec.weight) * progress
        taught = known.any(axis=-1) if self._teaching.form == "softmax" else known
        labels["teacher"] = np.nan_to_num(lessons)
        labels["teacher_share"] = (taught * np.where(labelled, weight, 1)).astype(np.float32)
        labels["label_share"] = np.array([1 - weight], np.float32)
        if taught.any():
            batch.labelled |= {self.student}

    def get_extra_state(self) -> Tree:
        return self._identity

    def set_extra_state(self, state: Tree) -> None:
        if changed := [key for key, value in self._identity.items() if state.get(key) != value]:
            raise PalmError(
                f"The run cannot be resumed, as the `{changed[0]}` of the teacher of head "
                f"{self.student!r} has changed. Undo the change, or start anew with --overwrite."
            )

    def _prepare(self, trainer: Loop) -> None:
        task = next((task for task in trainer.tasks.values() if self.student in task.heads), None)
        if task is None:
            hint = suggest(self.student, list(trainer.model.heads), noun="heads")
            raise PalmError(f"There is no head {self.student!r} to be taught. {hint}")
        if task is self._task or task.corpus.train is None:
            return
        # Students in turn on one corpus have the same lessons.
        if self._task is None or task.corpus is not self._task.corpus:
            self._read(trainer, task)
        self._task = task
        task.losses[self.student] = partial(self._loss, task.heads[self.student].loss)

    def _open(self) -> Predictor:
        return open_predictor(self.spec.model, allow_plugins=self._allow_plugins)

    def _read(self, trainer: Loop, task: Task) -> None:
        train = cast(Dataset, task.corpus.train)
        size = task.options.batch_size or trainer.settings.batch_size
        predictor = self._open()
        teacher = Teacher(predictor.codecs, task.codec, self.student, self.spec)
        log.info(f"The teacher of head {self.student!r} reads {len(train):,} rows.")
        parts = []
        for rows in chunks(training_rows(task.corpus)):
            examples = task.corpus.reader.encode(rows)
            parts += teacher.lessons(examples, predictor.runtime, size)
        for warning in teacher.warnings() if self._warns else ():
            log.warning(warning)
        self._teaching = teacher.teaching
        self._lessons = np.concatenate(parts)
        self._windows = Runs(train.window_lengths)

    def _loss(self, own_loss: Callable[..., Losses], outputs: Tensors, labels: Tensors) -> Losses:
        own = own_loss(outputs, labels)
        if "teacher" not in labels:
            return own
        if not isinstance(own, tuple):
            raise PalmError(f"Head {self.student!r} has several losses, so it can have no teacher.")
        shares, rest = labels["teacher_share"], labels["label_share"].sum()
        gaps = _gaps(self._teaching.form, outputs, labels["teacher"], self.spec.temperature)
        # As in the head's own loss, a row counts once however many labels it could have.
        counts = shares.max(axis=-1) if self._teaching.form == "sigmoid" else shares
        return Loss(own[0] * rest + (gaps * shares).sum(), own[1] * rest + counts.sum())


def _gaps(form: str, outputs: Tensors, lessons: Tensor, temperature: float) -> Tensor:
    """Squared errors, or KL divergences times T², which keeps their gradients' size."""
    if form == "value":
        return (outputs["values"].astype("float32") - lessons).square()
    logits = outputs["logits"].astype("float32") / temperature
    if form == "sigmoid":
        crossed = F.binary_cross_entropy_with_logits(logits, lessons, reduction="none")
        return (crossed + _p_log_p(lessons) + _p_log_p(1 - lessons)) * temperature**2
    return (_p_log_p(lessons) - lessons * F.log_softmax(logits)).sum(axis=-1) * temperature**2


def _p_log_p(shares: Tensor) -> Tensor:
    return shares * shares.clip(min=1e-30).log()

"""Each task's own model, before the encoders are merged: its best weights, to merge and to keep."""

import logging
import math
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from statistics import fmean
from typing import NamedTuple

import numpy as np

from palm.inference.differences import difference, jackknife, named_metric, points_lost
from palm.model.merging import merge_encoders
from palm.model.state import load_state, named_tensors
from palm.model.trees import Tree
from palm.training.calibration import fit_thresholds, prepare_calibration
from palm.training.callbacks.callback import Training
from palm.training.run.selection import selection_metric
from palm.training.task import Task

log = logging.getLogger(__name__)

_MOST_POINTS = 1
"""A smaller loss is not worth any private layers, however sure dev makes it."""


class _Change(NamedTuple):
    metric: str
    shared: float
    alone: float
    is_lower: bool
    """By over a point."""
    is_hurt: bool
    """Whether it is a loss beyond the noise of the dev rows."""

    def __str__(self) -> str:
        change = f"{self.metric} {self.shared:.3f} against {self.alone:.3f} alone"
        return change + ", which is within dev's noise" * bool(self.is_lower and not self.is_hurt)


class LoneModels:
    """Only tasks with dev rows are remembered, as nothing could show the others to be hurt."""

    def __init__(self, trainer: Training) -> None:
        self.trainer, self.model = trainer, trainer.model
        self._task_of = {head: task for task in trainer.tasks.values() for head in task.heads}
        self._scores: dict[str, np.ndarray] = {}
        """The `jackknife` on dev, by head."""
        self._weights: dict[str, np.ndarray] = {}
        self._step: int | None = None

    def remember(self) -> None:
        """Of the tasks at their best. Dev has just been scored, with any averaged weights."""
        scored, self._step = self.trainer.scored["dev"], self.trainer.step
        judged = [head for head in scored if not self._task_of[head].options.auxiliary]
        for tasks in dict.fromkeys(self._tasks_of([head]) for head in judged):
            heads = [head for head in judged if self._task_of[head].name in tasks]
            now = {head: np.array(jackknife(scored[head])[self._metric(head)]) for head in heads}
            if self._is_best(now):
                self._scores |= now
                self._weights |= {name: one.numpy() for name, one in self._own(tasks).items()}

    def merge(self, teach: Callable[[], object]) -> None:
        """Each goes back to its best weights, and they `teach` before they become one."""
        trainer = self.trainer
        self._settle_average()
        if self._step != trainer.step:
            self._score()
            self.remember()
        load_state(self.model, self._weights, "the lone models", whole=False)
        # Callbacks get them with fitted thresholds, as the final model will have its own.
        fit_thresholds(trainer)
        trainer.call("before_merge")
        prepare_calibration(trainer)
        teach()
        merge_encoders(self.model, trainer.recipe.private_layers)
        trainer.workers.align(self.model)
        trainer.learner.follow_model()

    def restore_hurt(self) -> Iterator[str]:
        """Give each task that sharing has hurt its top layers back, and say how all have fared.

        It gets a third of the encoder more until dev shows no loss. With all, it is its lone model.
        """
        self._settle_average()
        model, depth = self.model, len(self.model.backbone.layers)
        now = shared = self._compare()
        while hurt := [
            task
            for task in self._tasks_of([head for head, change in now.items() if change.is_hurt])
            if model.private_count(task) < depth
        ]:
            for task in hurt:
                count = min(model.private_count(task) + math.ceil(depth / 3), depth)
                model.branch(task, self.trainer.tasks[task].heads, count)
            own = {name: self._weights[name] for name in self._own(hurt)}
            load_state(model, own, "the lone models", whole=False)
            self.trainer.learner.follow_model()
            now = self._compare()
        self._weights = {}
        for head in [head for head, change in shared.items() if change.is_hurt]:
            count = model.private_count(task := self._task_of[head].name)
            log.warning(
                f"Sharing every layer hurt head {head!r} on dev: {shared[head]}. So task {task!r} "
                f"has {count} private layer{'s' * (count != 1)}, and gets {now[head].shared:.3f}."
            )
        if changes := "; ".join(f"{head!r} {change}" for head, change in now.items()):
            yield f"On dev, the merged model gives {changes}."
        answered = (head for head, task in self._task_of.items() if not task.options.auxiliary)
        if unchecked := ", ".join(repr(head) for head in answered if head not in now):
            yield f"With `dev` rows for {unchecked}, palm would check what merging cost."

    @contextmanager
    def named_as_alone(self, task: Task, gradients: Tree) -> Iterator[Tree]:
        """To callbacks, a lone model's encoder is the backbone, as it would be in a run alone."""
        is_lone = self.trainer.step < (self.trainer.recipe.merge_step or 0)
        own = self.model.path_of(next(iter(task.heads))) if is_lone else {}
        shown = {private: name for name, private in own.items()}
        seen = {shown.get(name, name): gradients.pop(name) for name in list(gradients)}
        yield seen
        gradients |= {own.get(name, name): gradient for name, gradient in seen.items()}

    def get_extra_state(self) -> Tree:
        return {"scores": self._scores, "weights": self._weights, "step": self._step}

    def set_extra_state(self, state: Tree) -> None:
        self._scores, self._weights, self._step = state["scores"], state["weights"], state["step"]

    def _settle_average(self) -> None:
        if average := self.trainer.learner.average:
            average.settle()

    def _is_best(self, now: dict[str, np.ndarray]) -> bool:
        """Of equals, the later has trained longer."""
        if self.trainer.settings.keep_model == "last" or not now.keys() <= self._scores.keys():
            return True
        deciding = [head for head in now if self._is_named(head)] or now
        signs = {head: -1 if self._lower_is_better(head) else 1 for head in deciding}
        before = fmean(self._scores[head][0] * sign for head, sign in signs.items())
        return math.isnan(before) or fmean(now[h][0] * sign for h, sign in signs.items()) >= before

    def _compare(self) -> dict[str, _Change]:
        if self._scores:
            self._score()
        changes = {}
        for head, alone in self._scores.items():
            metric, lower = self._metric(head), self._lower_is_better(head)
            scored = self.trainer.scored["dev"][head]
            shared = scored.metrics()[metric]
            is_lower = points_lost(alone[0], shared, lower_is_better=lower) > _MOST_POINTS
            # One row cannot tell a loss from noise.
            if is_hurt := is_lower and len(scored.golds) > 1:
                gap = difference([jackknife(scored)[metric]], [list(alone)])
                is_hurt = gap.verdict(lower_is_better=lower) == "hurt"
            changes[head] = _Change(metric, shared, alone[0], is_lower, is_hurt)
        return changes

    def _score(self) -> None:
        fit_thresholds(self.trainer)
        self.trainer.evaluate()
        prepare_calibration(self.trainer)

    def _metric(self, head: str) -> str:
        """The one that would choose its model in a run alone."""
        named = named_metric(head, self.trainer.settings.best_metric or ())
        return named or selection_metric(self._task_of[head].corpus, head)

    def _is_named(self, head: str) -> bool:
        named = self.trainer.settings.best_metric or ()
        return any(name.partition(".")[0] == head for name in named)

    def _lower_is_better(self, head: str) -> bool:
        return self.model.heads[head].target.lower_is_better(self._metric(head))

    def _tasks_of(self, heads: Collection[str]) -> tuple[str, ...]:
        """Those of these heads, and all that are tied to them by shared heads."""
        owner_of, tasks = self.model.owner_of, self.trainer.tasks
        owners = set(map(owner_of, heads))
        found = tuple(name for name in tasks if owners & set(map(owner_of, tasks[name].heads)))
        tied = [head for name in found for head in tasks[name].heads]
        return found if set(tied) == set(heads) else self._tasks_of(tied)

    def _own(self, tasks: Collection[str]) -> Tree:
        """The tensors of these tasks' private layers and heads."""
        heads = (head for task in tasks for head in self.trainer.tasks[task].heads)
        scopes = (*(f"private.{task}." for task in tasks), *(f"heads.{head}." for head in heads))
        tensors = named_tensors(self.model).items()
        return {name: one for name, one in tensors if name.startswith(scopes)}

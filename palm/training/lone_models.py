"""What a run remembers of each task's own model once the encoders are merged, to fall back on.

Any averaged weights must have become the model's own before either function is called.
"""

import logging
import math
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from palm.datasets.scoring import Scored
from palm.inference.differences import difference, jackknife, metric_of, points_lost
from palm.model.state import load_state, named_tensors
from palm.model.trees import Tree
from palm.training.calibration import fit_thresholds, prepare_calibration
from palm.training.callbacks.callback import Training

log = logging.getLogger(__name__)

_MOST_POINTS = 1
"""A smaller loss is not worth any private layers, however sure dev makes it."""


class _Change(NamedTuple):
    metric: str
    shared: float
    alone: float
    is_hurt: bool
    """Whether it is a loss beyond the noise of the dev rows."""

    def __str__(self) -> str:
        return f"{self.metric} {self.shared:.3f} against {self.alone:.3f} alone"


def remember(trainer: Training) -> Tree:
    """The lone models' scores on dev by head, and the weights of those that could be restored."""
    model, scored = trainer.model, _score(trainer)
    heads = [head for head in scored if not _is_auxiliary(trainer, head)]
    scores = {head: np.array(jackknife(scored[head])[_metric(trainer, head)]) for head in heads}
    scopes = _scopes(trainer, _tasks_of(trainer, heads))
    tensors = named_tensors(model).items()
    weights = {name: one.numpy() for name, one in tensors if name.startswith(scopes)}
    return {"scores": scores, "weights": weights}


def restore_hurt(trainer: Training, lone: Tree) -> Iterator[str]:
    """Give each task that sharing has hurt its own top layers back, and say how all have fared.

    It gets a third of the encoder more until dev shows no loss. With all, it is its lone model.
    """
    model, alone = trainer.model, lone["scores"]
    depth, shared = len(model.backbone.layers), _compare(trainer, alone)
    now = shared
    while hurt := [
        task
        for task in _tasks_of(trainer, [head for head, one in now.items() if one.is_hurt])
        if model.private_count(task) < depth
    ]:
        for task in hurt:
            count = min(model.private_count(task) + math.ceil(depth / 3), depth)
            model.branch(task, trainer.tasks[task].heads, count)
        own = [name for name in named_tensors(model) if name.startswith(_scopes(trainer, hurt))]
        load_state(model, {name: lone["weights"][name] for name in own}, "the run", whole=False)
        trainer.learner.follow_model()
        now = _compare(trainer, alone)
    for name, task in trainer.tasks.items():
        for head in [head for head in task.heads if head in shared and shared[head].is_hurt]:
            count = model.private_count(name)
            log.warning(
                f"Sharing every layer hurt head {head!r} on dev: {shared[head]}. So task {name!r} "
                f"has {count} private layer{'s' * (count != 1)}, and gets {now[head].shared:.3f}."
            )
    if now:
        changes = "; ".join(f"{head!r} {change}" for head, change in now.items())
        yield f"On dev, the merged model gives {changes}."
    heads = [head for task in trainer.tasks.values() for head in task.heads]
    if unchecked := [h for h in heads if h not in alone and not _is_auxiliary(trainer, h)]:
        yield (
            f"With `dev` rows for {', '.join(map(repr, unchecked))}, palm would check what sharing "
            "the encoder cost."
        )


def _compare(trainer: Training, lone: Mapping[str, np.ndarray]) -> dict[str, _Change]:
    scored, changes = _score(trainer) if lone else {}, {}
    for head, alone in lone.items():
        metric = _metric(trainer, head)
        shared, lower = jackknife(scored[head])[metric], scored[head].target.lower_is_better(metric)
        is_hurt = points_lost(alone[0], shared[0], lower_is_better=lower) > _MOST_POINTS
        if is_hurt and len(alone) > 2:
            is_hurt = difference([shared], [list(alone)]).verdict(lower_is_better=lower) == "hurt"
        changes[head] = _Change(metric, shared[0], alone[0], is_hurt)
    return changes


def _score(trainer: Training) -> dict[str, Scored]:
    fit_thresholds(trainer)
    trainer.evaluate()
    prepare_calibration(trainer)
    return trainer.scored["dev"]


def _metric(trainer: Training, head: str) -> str:
    return metric_of(head, trainer.model.heads[head].target, trainer.settings.best_metric or ())


def _is_auxiliary(trainer: Training, head: str) -> bool:
    return any(task.options.auxiliary for task in trainer.tasks.values() if head in task.heads)


def _tasks_of(trainer: Training, heads: Collection[str]) -> list[str]:
    """Those of these heads, and all that are tied to them by shared heads."""
    owner_of, tasks = trainer.model.owner_of, trainer.tasks
    owners = set(map(owner_of, heads))
    found = [name for name, task in tasks.items() if owners & set(map(owner_of, task.heads))]
    tied = [head for name in found for head in tasks[name].heads]
    return found if set(tied) == set(heads) else _tasks_of(trainer, tied)


def _scopes(trainer: Training, tasks: Collection[str]) -> tuple[str, ...]:
    """How the names of these tasks' own parameters begin."""
    heads = (head for task in tasks for head in trainer.tasks[task].heads)
    return (*(f"private.{task}." for task in tasks), *(f"heads.{head}." for head in heads))

"""Task affinity: how well the heads' gradients on the encoder agree over a run."""

import math
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from palm.model.trees import Tree
from palm.runtime import Tensor
from palm.training.callbacks.callback import Callback, Training
from palm.training.callbacks.encoder_gradients import dot, head_gradients
from palm.training.learner import Update

_BUDGET = 0.06
"""The tokens that probes may take, as a share of those that are trained on."""
_MOST_PROBES = 100


class Affinity(Callback):
    """Now and then, takes every head's gradient at the same weights and notes their cosines."""

    def __init__(self) -> None:
        self._cosines: dict[str, dict[str, list[float]]] = {}
        self._probes = 0
        self._schedule: tuple[set[int], float] | None = None

    def after_update(self, trainer: Training, update: Update) -> None:
        self._schedule = self._schedule or _schedule(trainer)
        steps, share = self._schedule
        if update.step not in steps:
            return
        self._probes += 1
        vectors = _probe(trainer, share)
        squares = {head: dot(vector, vector) for head, vector in vectors.items()}
        usable = [head for head, square in squares.items() if 0 < square < math.inf]
        for one, other in combinations_with_replacement(usable, 2):
            product = squares[one] if one == other else dot(vectors[one], vectors[other])
            cosine = max(-1.0, min(1.0, product / math.sqrt(squares[one] * squares[other])))
            self._cosines.setdefault(one, {}).setdefault(other, []).append(cosine)

    def on_end(self, trainer: Training, results: dict[str, Any]) -> None:
        heads = [head for task in trainer.tasks.values() for head in task.heads]
        matrix = [[self._mean(one, other) for other in heads] for one in heads]
        results["affinity"] = {"heads": heads, "matrix": matrix, "probes": self._probes}

    def get_extra_state(self) -> Tree:
        return {"cosines": self._cosines, "probes": self._probes}

    def set_extra_state(self, state: Tree) -> None:
        self._cosines, self._probes = state["cosines"], state["probes"]

    def _mean(self, one: str, other: str) -> float | None:
        seen = self._cosines.get(one, {}).get(other) or self._cosines.get(other, {}).get(one)
        return sum(seen) / len(seen) if seen else None


def _schedule(trainer: Training) -> tuple[set[int], float]:
    """The steps to probe after, evenly spread, and the share of an update's rows to probe with."""
    main = trainer.recipe.merged or trainer.recipe.main
    plan, first, run, probe = main.plan, trainer.recipe.first_step(main), 0.0, 0.0
    for name, feed in main.feeds.items():
        tokens = feed.tokens / plan.epoch_updates[name]
        run += tokens * plan.quotas[name]
        probe += tokens * len(trainer.tasks[name].heads)
    affordable = _BUDGET * run / probe
    count = min(max(int(affordable), 1), _MOST_PROBES)
    steps = {first + math.ceil(plan.steps * (index + 0.5) / count) for index in range(count)}
    return steps, min(affordable, 1.0)


def _probe(trainer: Training, share: float) -> dict[str, Tensor]:
    draw = np.random.default_rng([trainer.settings.seed, trainer.step])
    vectors: dict[str, Tensor] = {}
    for name, task in trainer.tasks.items():
        if not (size := trainer.stage.plan.rows[name]):
            continue
        # A few rows may leave a head that compares them with no gradient.
        whole = any(head.compares_rows for head in task.heads.values())
        count = math.ceil((1 if whole else share) * size / trainer.stage.plan.epoch_updates[name])
        batches = trainer.batches(task, draw.choice(size, count, replace=False), 0)
        vectors |= head_gradients(trainer.learner, task, batches, trainer.step)
    return vectors

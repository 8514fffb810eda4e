"""The moments at which a user's code takes part in training, and what it sees of the trainer."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol

from palm.plugins import Component

if TYPE_CHECKING:  # A job names its callbacks before Paddle is loaded.
    from collections.abc import Iterator, Mapping, Sequence
    from contextlib import AbstractContextManager
    from pathlib import Path

    import numpy as np

    from palm.config.settings import Settings
    from palm.datasets.dataset import Batch
    from palm.datasets.scoring import Scored, Scores
    from palm.inference.provenance import Provenance
    from palm.model.model import Model
    from palm.runtime import Tensor
    from palm.training.learner import Learner, Update
    from palm.training.parallel.workers import Workers
    from palm.training.recipe import Recipe, Stage
    from palm.training.task import Task


class Training(Protocol):
    """A trainer, as callbacks and the run folder see it. `MultiHeadTrainer` explains each part."""

    recipe: Recipe
    settings: Settings
    tasks: Mapping[str, Task]
    model: Model
    learner: Learner
    workers: Workers
    callbacks: list[Callback]
    origins: dict[str, str]
    provenance: Provenance
    scored: dict[str, dict[str, Scored]]
    current_batches: list[Batch]
    stage: Stage
    warnings: list[str]
    notes: list[str]
    skipped: dict[str, int]
    step: int
    stopping: bool
    seconds: float
    tokens: int

    def initialize(self) -> None: ...
    def updates(self) -> Iterator[Update]: ...
    def remember_lone_models(self) -> None: ...
    def end_stage(self) -> None: ...
    def clock(self, task: str) -> tuple[int, float]: ...
    def batches(self, task: Task, rows: np.ndarray, epoch: int) -> list[Batch]: ...
    def evaluate(self, split: str = "dev") -> Scores: ...
    def averaged(self) -> AbstractContextManager[None]: ...
    def call(self, moment: str, *args: Any) -> None: ...
    def save(
        self,
        folder: str | Path,
        step: int | None = None,
        *,
        scores: Mapping[str, Scores] | None = ...,
        unfinished: bool = ...,
    ) -> None: ...


class Callback(Component):
    """Override what you need. With several workers, every one of them calls it.

    One that defines `get_extra_state` and `set_extra_state` is saved in checkpoints.
    """

    def on_start(self, trainer: Training) -> None:
        """`fit` is about to train, from `trainer.step`."""

    def on_batch(self, trainer: Training, task: Task, batch: Batch) -> None:
        """See or change a batch before the model does."""

    def before_update(self, trainer: Training, task: Task, gradients: dict[str, Tensor]) -> None:
        """See, replace or remove the gradients, by parameter name, before they are clipped."""

    def after_update(self, trainer: Training, update: Update) -> None:
        """The weights have changed. Set `trainer.stopping` to end the run here."""

    def after_evaluation(self, trainer: Training, scores: Scores) -> None:
        """`fit` has scored the dev sets."""

    def before_merge(self, trainer: Training) -> None:
        """The model is still each task's lone model, and their encoders are about to be merged."""

    def on_end(self, trainer: Training, results: dict[str, Any]) -> None:
        """The model holds the weights that were kept, and `results` is about to be written."""


def changes_gradients(callbacks: Sequence[Callback]) -> bool:
    """Whether any of them has a `before_update`, and so needs every gradient as a whole tensor."""
    hooks = (getattr(one.before_update, "__func__", None) for one in callbacks)
    return any(hook is not Callback.before_update for hook in hooks)

"""The teachers of the stage in hand: each is asked once, and some are trained first."""

import logging
from collections.abc import Callable

from palm.errors import filtered
from palm.supervision.sources import LargerEncoder, Loaded, Snapshot
from palm.training.callbacks.callback import Training
from palm.training.labelling import StageAnswers, as_teacher, label_stage
from palm.training.larger_teacher import as_larger_teacher, request_for
from palm.training.recipe import Request

log = logging.getLogger(__name__)


class StageTeachers:
    """Those of the stage that `trainer` is in.

    Args:
        make_trainer: For a larger encoder, which has a run of its own.
        restored: Their answers from a checkpoint.
    """

    def __init__(
        self, trainer: Training, make_trainer: Callable[[Request], Training], restored: StageAnswers
    ) -> None:
        self._trainer, self._make_trainer, self._stage = trainer, make_trainer, trainer.stage
        self._answers, self._have_answered = restored, False

    def ask(self) -> StageAnswers:
        if not self._have_answered:
            with self._trainer.averaged(), self._trainer.learner.precision.frozen():
                self._answers = label_stage(self._stage, self._answers, self._load)
            self._have_answered = True
        return self._answers

    def unrepeatable(self) -> StageAnswers:
        """The answers that a resumed run could not ask for again."""
        return {
            task: [
                {head: said[head] for head in said if not one.teachers[head].is_repeatable}
                for one, said in zip(self._stage.feeds[task].supervisions, of_task, strict=True)
            ]
            for task, of_task in self._answers.items()
        }

    def _load(self, model: Snapshot | LargerEncoder, name: str, head: str) -> Loaded:
        trainer, task = self._trainer, self._trainer.tasks[name]
        if isinstance(model, Snapshot):
            return as_teacher(trainer.model, trainer.tasks)
        log.info(f"Training {model.name} as the teacher of head {head!r}.")
        with filtered("palm.training.trainer", lambda record: record.levelno < logging.WARNING):
            larger = self._make_trainer(request_for(model.name, trainer.recipe, task, head))
        for _ in larger.updates():
            pass
        metric = task.heads[head].target.metric
        trainer.notes += [
            f"The teacher of head {head!r} has {metric} {scores[metric]:.3f} on dev."
            for scores in larger.evaluate().values()
        ]
        return as_larger_teacher(larger.model, larger.recipe)

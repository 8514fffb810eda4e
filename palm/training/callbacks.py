"""The moments at which a user's code takes part in training."""

from typing import TYPE_CHECKING, Any

from palm.plugins import Component

if TYPE_CHECKING:
    from palm.datasets.dataset import Batch
    from palm.datasets.scoring import Scores
    from palm.runtime import Tensor
    from palm.training.learner import Update
    from palm.training.task import Task
    from palm.training.trainer import MultiHeadTrainer


class Callback(Component):
    """Override what you need. With several workers, every one of them calls it.

    One that defines `get_extra_state` and `set_extra_state` is saved in checkpoints.
    """

    def on_start(self, trainer: "MultiHeadTrainer") -> None:
        """`fit` is about to train, from `trainer.step`."""

    def on_batch(self, trainer: "MultiHeadTrainer", task: "Task", batch: "Batch") -> None:
        """See or change a batch before the model does."""

    def before_update(
        self, trainer: "MultiHeadTrainer", task: "Task", gradients: dict[str, "Tensor"]
    ) -> None:
        """See, replace or remove the gradients, by parameter name, before they are clipped."""

    def after_update(self, trainer: "MultiHeadTrainer", update: "Update") -> None:
        """The weights have changed. Set `trainer.stopping` to end the run here."""

    def after_evaluation(self, trainer: "MultiHeadTrainer", scores: "Scores") -> None:
        """`fit` has scored the dev sets."""

    def on_end(self, trainer: "MultiHeadTrainer", results: dict[str, Any]) -> None:
        """The model holds the weights that were kept, and `results` is about to be written."""

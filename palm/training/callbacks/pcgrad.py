"""PCGrad (Yu et al., 2020): no head's gradient on the encoder may point against another's."""

import logging
import math
from collections.abc import Sequence

import numpy as np

from palm.model.trees import Tree
from palm.runtime import Tensor
from palm.training.callbacks.callback import Callback, Training
from palm.training.callbacks.encoder_gradients import (
    dot,
    encoder_parameters,
    flatten,
    head_gradients,
)
from palm.training.task import Task

log = logging.getLogger(__name__)


class PCGrad(Callback):
    """Projects each head's gradient off those that it conflicts with, taken in a random order.

    An update belongs to one task, so the heads of other tasks stand in with their latest gradients.
    """

    def __init__(self) -> None:
        self._latest: dict[str, Tensor] = {}

    def on_start(self, trainer: Training) -> None:
        if len(trainer.model.heads) < 2 or not encoder_parameters(trainer.learner):
            log.warning(
                "trainer.pcgrad does nothing unless two heads train the encoder. Remove it."
            )

    def before_update(self, trainer: Training, task: Task, gradients: dict[str, Tensor]) -> None:
        learner, step = trainer.learner, trainer.step + 1
        if len(task.heads) > 1:
            own = head_gradients(
                learner, task, trainer.current_batches, trainer.clock(task.name)[0]
            )
        else:
            vector = flatten(learner, gradients)
            own = {} if vector is None else dict.fromkeys(task.heads, vector)
        self._latest |= own

        draw = np.random.default_rng([trainer.settings.seed, step])
        for head, vector in own.items():
            others = [self._latest[name] for name in sorted(self._latest) if name != head]
            projected = _project(vector, [others[i] for i in draw.permutation(len(others))])
            if projected is not vector:
                # As a change to the sum, which also holds any L1 and L2 penalties.
                _add(gradients, projected - vector, encoder_parameters(learner))

    def get_extra_state(self) -> Tree:
        return {"latest": self._latest}

    def set_extra_state(self, state: Tree) -> None:
        self._latest = state["latest"]


def _project(vector: Tensor, others: Sequence[Tensor]) -> Tensor:
    for other in others:
        if (product := dot(vector, other)) < 0 and (square := dot(other, other)):
            vector = vector - other * (product / square)
    return vector


def _add(gradients: dict[str, Tensor], change: Tensor, parameters: dict[str, Tensor]) -> None:
    parts = change.split([math.prod(parameter.shape) for parameter in parameters.values()])
    for (name, parameter), part in zip(parameters.items(), parts, strict=True):
        if name in gradients:
            gradients[name] = gradients[name] + part.reshape(parameter.shape)

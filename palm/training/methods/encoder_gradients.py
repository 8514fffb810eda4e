"""One head's gradient on the shared encoder, as one long vector."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from palm.datasets.dataset import Batch
from palm.runtime import Tensor, paddle
from palm.training.learner import Learner
from palm.training.task import Task


def encoder_parameters(learner: Learner) -> dict[str, Tensor]:
    """Those that train, in the order in which a vector holds them."""
    return {name: p for name, p in learner.parameters.items() if name.startswith("backbone.")}


def flatten(learner: Learner, gradients: Mapping[str, Tensor]) -> Tensor | None:
    """None if no gradient reaches the encoder."""
    parameters = encoder_parameters(learner)
    if not parameters.keys() & gradients.keys():
        return None
    parts = [
        gradients[n] if n in gradients else paddle.zeros_like(p) for n, p in parameters.items()
    ]
    return paddle.concat([part.reshape([-1]) for part in parts])


def head_gradients(
    learner: Learner, task: Task, batches: Sequence[Batch], step: int
) -> dict[str, Tensor]:
    """A vector for each head that has labels in the batches, at the cost of a pass each."""
    vectors = {}
    for head in task.heads:
        with _leaving_no_trace(learner):
            vector = flatten(learner, learner.gradients(task, batches, step, [head])[1])
        if vector is not None:
            vectors[head] = vector
    return vectors


def dot(first: Tensor, second: Tensor) -> float:
    return paddle.matmul(first, second).item()


@contextmanager
def _leaving_no_trace(learner: Learner) -> Iterator[None]:
    """A training pass may move a plug-in's running statistics, or the scale of a loss in fp16."""
    parts = [*learner.model.sublayers(), learner.precision]
    stateful = [part for part in parts if hasattr(part, "set_extra_state")]
    states = [copy.deepcopy(part.get_extra_state()) for part in stateful]
    buffers = {name: buffer.clone() for name, buffer in learner.model.named_buffers()}
    yield
    for name, buffer in learner.model.named_buffers():
        if name in buffers:
            paddle.assign(buffers[name], buffer)
    for part, state in zip(stateful, states, strict=True):
        part.set_extra_state(state)

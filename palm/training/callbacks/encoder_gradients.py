"""One head's gradient on the shared encoder, as one long vector."""

from collections.abc import Mapping, Sequence

from palm.datasets.dataset import Batch
from palm.model.state import leaving_no_trace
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
        with leaving_no_trace(learner.model, learner.precision):
            vector = flatten(learner, learner.gradients(task, batches, step, [head])[1])
        if vector is not None:
            vectors[head] = vector
    return vectors


def dot(first: Tensor, second: Tensor) -> float:
    return paddle.matmul(first, second).item()

"""The rules by which a gradient changes a parameter."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from palm.kernels import AdamStep, TrainingKernels
from palm.plugins import Component
from palm.runtime import Tensor, paddle

OPTIMIZERS = {
    "adamw": "palm.training.optim.optimizers:AdamW",
    "adam": "palm.training.optim.optimizers:Adam",
    "sgd": "palm.training.optim.optimizers:SGD",
    "adagrad": "palm.training.optim.optimizers:Adagrad",
}


class Step(NamedTuple):
    """One parameter's update: how many it has had, this one included, and its settings."""

    number: int
    rate: float
    weight_decay: float


class Optimizer(Component):
    """Updates one parameter at a time. palm keeps, saves and restores the `slots` of each."""

    slots: tuple[str, ...] = ()
    """Names of the tensors, shaped like the parameter and zero at first, that `update` needs."""

    def update(
        self, parameter: Tensor, gradient: Tensor, slots: Mapping[str, Tensor], step: Step
    ) -> None:
        """Change the parameter and its slots in place."""
        raise NotImplementedError(f"{type(self).__name__} must define update")


class AdamW(Optimizer):
    """Adam with decoupled weight decay."""

    slots = ("mean", "variance")

    def __init__(self, *, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-8) -> None:
        self.beta1, self.beta2, self.epsilon = beta1, beta2, epsilon

    def update_with(
        self,
        kernels: TrainingKernels,
        parameter: Tensor,
        gradient: Tensor,
        slots: Mapping[str, Tensor],
        step: Step,
        **clip_and_average: Any,
    ) -> None:
        """Clip, update and average in one pass over memory."""
        numbers = self.numbers(step, **clip_and_average)
        kernels.adamw(parameter, gradient, slots["mean"], slots["variance"], numbers)

    def numbers(self, step: Step, **clip_and_average: Any) -> AdamStep:
        own = self.beta1, self.beta2, self.epsilon
        return AdamStep(step.rate, *own, step.weight_decay, step.number, **clip_and_average)


class Adam(AdamW):
    """Adam whose weight decay goes through the gradient."""

    def update_with(
        self,
        kernels: TrainingKernels,
        parameter: Tensor,
        gradient: Tensor,
        slots: Mapping[str, Tensor],
        step: Step,
        **clip_and_average: Any,
    ) -> None:
        if step.weight_decay:
            clipped = gradient * clip_and_average.pop("grad_scale", 1.0)
            gradient = _decayed(clipped, parameter, step)
        undecayed = step._replace(weight_decay=0.0)
        super().update_with(kernels, parameter, gradient, slots, undecayed, **clip_and_average)


class SGD(Optimizer):
    slots = ("velocity",)

    def __init__(self, *, momentum: float = 0.9) -> None:
        self.momentum = momentum

    def update(
        self, parameter: Tensor, gradient: Tensor, slots: Mapping[str, Tensor], step: Step
    ) -> None:
        velocity = slots["velocity"].scale_(self.momentum).add_(_decayed(gradient, parameter, step))
        parameter.subtract_(velocity * step.rate)


class Adagrad(Optimizer):
    slots = ("squares",)

    def __init__(self, *, epsilon: float = 1e-10) -> None:
        self.epsilon = epsilon

    def update(
        self, parameter: Tensor, gradient: Tensor, slots: Mapping[str, Tensor], step: Step
    ) -> None:
        gradient = _decayed(gradient, parameter, step)
        squares = slots["squares"].add_(gradient * gradient)
        parameter.subtract_(gradient * step.rate / (paddle.sqrt(squares) + self.epsilon))


def _decayed(gradient: Tensor, parameter: Tensor, step: Step) -> Tensor:
    return gradient + parameter * step.weight_decay if step.weight_decay else gradient

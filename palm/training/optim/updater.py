"""From gradients to new weights: penalties, clipping, the optimizers, limits and the average."""

import math
from collections.abc import Mapping

from palm.kernels import TrainingKernels
from palm.model.trees import Tree
from palm.runtime import Tensor, paddle
from palm.training.optim.averaging import Average
from palm.training.optim.groups import Treatment
from palm.training.optim.optimizers import AdamW, Step


class Updater:
    """Only a parameter that has a gradient is touched, so a head that sat out does not move."""

    def __init__(
        self,
        treatments: Mapping[str, Treatment],
        kernels: TrainingKernels,
        *,
        clip_norm: float | None,
        average: Average | None,
    ) -> None:
        self.treatments = treatments
        self.kernels = kernels
        self.clip_norm = clip_norm
        self.average = average
        self.counts: dict[str, int] = {}
        self.slots: dict[str, dict[str, Tensor]] = {}

    @paddle.no_grad()
    def penalise(self, gradients: dict[str, Tensor]) -> float:
        """Add the gradients of the L1 and L2 penalties, and give the penalties' sum."""
        penalty = 0.0
        for name in gradients:
            treatment = self.treatments[name]
            weights = treatment.parameter
            if treatment.l1:
                penalty += treatment.l1 * weights.abs().sum().item()
                gradients[name] = gradients[name] + weights.sign() * treatment.l1
            if treatment.l2:
                penalty += treatment.l2 * self.kernels.squared_norm([weights])
                gradients[name] = gradients[name] + weights * (2 * treatment.l2)
        return penalty

    def norm(self, gradients: Mapping[str, Tensor]) -> float:
        return math.sqrt(self.kernels.squared_norm(list(gradients.values()))) if gradients else 0.0

    @paddle.no_grad()
    def apply(self, gradients: Mapping[str, Tensor], norm: float, rate_share: float) -> None:
        scale = self.clip_norm / norm if self.clip_norm and norm > self.clip_norm else 1.0
        for name, gradient in gradients.items():
            self._update(name, gradient, scale, rate_share)

    def _update(self, name: str, gradient: Tensor, scale: float, rate_share: float) -> None:
        treatment = self.treatments[name]
        parameter, optimizer = treatment.parameter, treatment.optimizer
        if name not in self.slots:
            self.slots[name] = {slot: paddle.zeros_like(parameter) for slot in optimizer.slots}
        self.counts[name] = self.counts.get(name, 0) + 1
        step = Step(self.counts[name], treatment.rate * rate_share, treatment.weight_decay)
        average, pull = self.average.advance(name) if self.average else (None, 0.0)

        if isinstance(optimizer, AdamW):
            # A limit must come before the average, so the kernel cannot then do both.
            fused, average = (None, average) if treatment.max_norm else (average, None)
            extras = {"grad_scale": scale, "average": fused, "average_rate": pull}
            optimizer.update_with(
                self.kernels, parameter, gradient, self.slots[name], step, **extras
            )
        else:
            optimizer.update(parameter, gradient * scale, self.slots[name], step)
        if treatment.max_norm:
            norms = parameter.square().sum(axis=0, keepdim=True).sqrt()
            parameter.multiply_(treatment.max_norm / norms.clip(min=treatment.max_norm))
        if average is not None:
            average.add_((parameter - average) * pull)

    def get_extra_state(self) -> Tree:
        return {"counts": self.counts, "slots": self.slots}

    def set_extra_state(self, state: Tree) -> None:
        self.counts, self.slots = state["counts"], state["slots"]

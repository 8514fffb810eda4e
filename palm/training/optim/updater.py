"""From gradients to new weights: penalties, clipping, the optimizers, limits and the average."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from palm.kernels import TrainingKernels
from palm.kernels.sparse import RowGradient
from palm.model.trees import Tree
from palm.runtime import Tensor, paddle
from palm.runtime.transfers import read_together
from palm.training.optim.averaging import Average
from palm.training.optim.groups import Treatment
from palm.training.optim.optimizers import AdamW, Step
from palm.training.optim.row_slots import ROWS, Slots, admit_rows, spread_rows

Gradient = Tensor | RowGradient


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
        self.slots: dict[str, Slots] = {}
        self.tables = [name for name, treatment in treatments.items() if treatment.is_words]
        self.sparse = {
            name: treatment.parameter
            for name, treatment in treatments.items()
            if treatment.is_words and treatment.spares_idle_rows and not average
        }
        """The tables whose gradient may be a `RowGradient`."""

    @paddle.no_grad()
    def penalise(self, gradients: dict[str, Any]) -> float:
        """Add the gradients of the L1 and L2 penalties, and give the penalties' sum."""
        sizes: dict[float, list[Tensor | float]] = defaultdict(list)
        for name in gradients:
            treatment = self.treatments[name]
            weights = treatment.parameter
            if treatment.l1:
                sizes[treatment.l1].append(weights.abs().sum())
                gradients[name] = gradients[name] + weights.sign() * treatment.l1
            if treatment.l2:
                sizes[treatment.l2].append(self.kernels.sum_of_squares([weights]))
                gradients[name] = gradients[name] + weights * (2 * treatment.l2)
        return sum(factor * sum(values) for factor, values in read_together(sizes)[0].items())

    def squares(self, gradients: Mapping[str, Gradient]) -> list[Tensor | float]:
        """They add up to the squared norm, and may still be on the device."""
        dense = [one for one in gradients.values() if not isinstance(one, RowGradient)]
        rows = [one.values for one in gradients.values() if isinstance(one, RowGradient)]
        of_rows = sum(float(np.square(values, dtype=np.float64).sum()) for values in rows)
        return [of_rows, self.kernels.sum_of_squares(dense)]

    def norm(self, gradients: Mapping[str, Gradient]) -> float:
        return math.sqrt(sum(map(float, self.squares(gradients))))

    @paddle.no_grad()
    def apply(
        self,
        gradients: Mapping[str, Gradient],
        norm: float,
        rate_share: float,
        *,
        reuse: bool,
    ) -> None:
        """With `reuse`, nobody else holds the gradients, so they may be clipped in place."""
        scale = self.clip_norm / norm if self.clip_norm and norm > self.clip_norm else 1.0
        if scale != 1 and reuse and not self.kernels.scales_in_adamw:
            self.kernels.divide_in_place(list(gradients.values()), 1 / scale)
            scale = 1.0
        for name, gradient in gradients.items():
            treatment, count = self.treatments[name], self.counts.get(name, 0) + 1
            self.counts[name] = count
            step = Step(count, treatment.rate * rate_share, treatment.weight_decay)
            if not isinstance(gradient, RowGradient):
                self._update(name, gradient, scale, step)
            elif name in self.slots and ROWS not in self.slots[name]:
                self._update(name, gradient.dense(treatment.parameter), scale, step)
            else:
                self._update_rows(name, gradient, scale, step)

    def _update_rows(self, name: str, gradient: RowGradient, scale: float, step: Step) -> None:
        """Only the fused kernels give such a gradient, and only where the optimizer is AdamW."""
        kernels: Any = self.kernels
        optimizer: Any = self.treatments[name].optimizer
        table, slots = self.sparse[name], self.slots.setdefault(name, {})
        places = admit_rows(slots, optimizer.slots, gradient.ids, table)
        moments = [slots[slot] for slot in optimizer.slots]
        numbers = optimizer.numbers(step, grad_scale=scale)
        kernels.adamw_rows(table, slots[ROWS], gradient.values, places, moments, numbers)

    def _update(self, name: str, gradient: Tensor, scale: float, step: Step) -> None:
        treatment = self.treatments[name]
        parameter, optimizer = treatment.parameter, treatment.optimizer
        if name not in self.slots:
            self.slots[name] = {slot: paddle.zeros_like(parameter) for slot in optimizer.slots}
        elif name in self.sparse and ROWS in self.slots[name]:
            self.slots[name] = spread_rows(self.slots[name], parameter)
        average, pull = self.average.advance(name) if self.average else (None, 0.0)

        if isinstance(optimizer, AdamW):
            # A limit must come before the average, so the kernel cannot then do both.
            fused, average = (None, average) if treatment.max_norm else (average, None)
            extras = {"grad_scale": scale, "average": fused, "average_rate": pull}
            optimizer.update_with(
                self.kernels, parameter, gradient, self.slots[name], step, **extras
            )
        else:
            clipped = gradient if scale == 1 else gradient * scale
            optimizer.update(parameter, clipped, self.slots[name], step)
        if treatment.max_norm:
            norms = parameter.square().sum(axis=0, keepdim=True).sqrt()
            parameter.multiply_(treatment.max_norm / norms.clip(min=treatment.max_norm))
        if average is not None:
            average.add_((parameter - average) * pull)

    def get_extra_state(self) -> Tree:
        return {"counts": self.counts, "slots": self.slots}

    def set_extra_state(self, state: Tree) -> None:
        self.counts, self.slots = state["counts"], state["slots"]

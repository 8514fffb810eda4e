"""Updates of a scope's weights by palm's learner, with the old rules for Adam and decay."""

import glob
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from paddlepalm.bridge.declarations import Arrays
from paddlepalm.bridge.network import Network, to_arrays
from paddlepalm.bridge.scope import Scope, Weight
from paddlepalm.optimizer import Adam
from palm.attrs import Attr
from palm.backbones.backbone import Backbone, Tensors
from palm.config.section import validate
from palm.config.settings import Settings
from palm.datasets.dataset import Batch
from palm.errors import PalmError
from palm.heads import Head, Loss
from palm.kernels import TrainingKernels
from palm.model.model import Model
from palm.runtime import Tensor, paddle
from palm.training.learner import Learner, NotFiniteError
from palm.training.optim.optimizers import AdamW, Step
from palm.training.parallel.workers import Workers
from palm.training.task import Task


class Learning:
    """Each network is one head to palm, on a backbone that only holds the scope's weights."""

    def __init__(
        self,
        scope: Scope,
        networks: Sequence[Network],
        optimizer: Adam,
        weight_decay: float,
        ema_decay: float | None,
    ) -> None:
        workers = Workers()
        if workers.count > 1:
            raise PalmError("Old scripts train in one process. For several, use a palm job.")
        self.scope, self.optimizer = scope, optimizer
        self.first_step = 0
        """The scope's step at which the schedule starts."""
        weights = list(dict.fromkeys(w for network in networks for w in network.weights))
        self._heads = {network.task: _Whole(network) for network in networks}
        heads = {f"task{index}": head for index, head in enumerate(self._heads.values())}
        no_reader: Any = None
        self._tasks = {h.network.task: Task(n, no_reader, {n: h}) for n, h in heads.items()}
        settings = {
            "optimizer": _OldAdam(decays_updated=optimizer.decays_updated),
            "learning_rate": optimizer.lr,
            "head_learning_rate": optimizer.lr,
            "precision": "fp32",
            "decay_words": True,
            "clip_norm": optimizer.clip_norm,
            "groups": _groups(weights, optimizer.lr, weight_decay),
            "average": None if ema_decay is None else {"type": "ema", "decay": ema_decay},
        }
        model = Model(_Holder(weights), heads)
        self.learner = Learner(model, validate(Settings, settings), workers)
        history, updater, average = scope.history, self.learner.updater, self.learner.average
        updater.counts, updater.slots = history.counts, history.slots
        if average:
            average.means, average.updates = history.means, history.averaged

    def update(self, name: str, batch: Mapping[str, Any]) -> Arrays:
        """Train a task on one batch, and give its head's outputs from before the update."""
        scope, task, head = self.scope, self._tasks[name], self._heads[name]
        inputs = head.network.select(batch)
        head.inputs = dict.fromkeys(inputs, Attr(()))
        whole = Batch(inputs, {task.name: {}}, 0, np.arange(0), frozenset(task.heads))
        try:
            update = self.learner.update(task, [whole], scope.step + 1, self._share(scope.step + 1))
        except NotFiniteError as error:
            raise NotFiniteError(
                f"{error} at step {scope.step + 1}, in task {name!r}. The update was not made. "
                "Check the batch, or lower the learning rate."
            ) from None
        scope.step += 1
        self.optimizer.rate = update.learning_rate
        if not self.learner.average:
            # A checkpoint's averages would go stale.
            scope.history.means.clear()
            scope.history.averaged.clear()
        return head.outputs

    def _share(self, step: int) -> float:
        return self.optimizer.share(max(step - 1 - self.first_step, 0))


class _Holder(Backbone):
    inputs = {}

    def __init__(self, weights: Sequence[Weight]) -> None:
        super().__init__()
        for weight in weights:
            if not weight.tensor.stop_gradient:
                self.add_parameter(weight.path.removeprefix("backbone."), weight.tensor)

    def forward(self, inputs: Tensors) -> dict[str, Tensor]:
        return {}


class _Whole(Head):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self.outputs: Arrays = {}

    def build(self, backbone: Backbone) -> None:
        """The scope has its weights."""

    def forward(self, inputs: Tensors) -> dict[str, Tensor]:
        outputs = self.network.run(inputs)
        if "loss" not in outputs:
            name = type(self.network.head).__name__
            raise PalmError(f"{name}.build returns no 'loss'. Was it made with phase='train'?")
        self.outputs = to_arrays(outputs)
        return outputs

    def loss(self, outputs: Tensors, labels: Tensors) -> Loss:
        return Loss(outputs["loss"].mean(), paddle.ones([]))


class _OldAdam(AdamW):
    """Paddle 1 did not correct epsilon for bias, and scripts decayed the weight after its step."""

    def __init__(self, *, decays_updated: bool) -> None:
        super().__init__()
        self.decays_updated = decays_updated

    def update_with(
        self,
        kernels: TrainingKernels,
        parameter: Tensor,
        gradient: Tensor,
        slots: Mapping[str, Tensor],
        step: Step,
        **clip_and_average: Tensor | float | None,
    ) -> None:
        self.epsilon = 1e-8 / math.sqrt(1 - self.beta2**step.number)
        kept = 1 - step.rate * step.weight_decay
        if self.decays_updated and kept > 0:
            step = Step(step.number, step.rate * kept, step.weight_decay / kept)
        super().update_with(kernels, parameter, gradient, slots, step, **clip_and_average)


def _groups(weights: Sequence[Weight], rate: float, decay: float) -> list[dict[str, Any]]:
    """A parameter's own rate multiplier and regulariser are those of its `ParamAttr`."""
    groups: dict[tuple[float, ...], list[str]] = {}
    for weight in [weight for weight in weights if not weight.tensor.stop_gradient]:
        tensor, regularizer = weight.tensor, weight.tensor.regularizer
        factor = tensor.optimize_attr.get("learning_rate", 1.0)
        # Decay follows the optimizer's rate, not the parameter's own.
        own_decay = decay / factor if factor and _decays(weight) else 0.0
        l1 = regularizer._coeff if isinstance(regularizer, paddle.regularizer.L1Decay) else 0.0
        l2 = regularizer._coeff / 2 if isinstance(regularizer, paddle.regularizer.L2Decay) else 0.0
        groups.setdefault((rate * factor, own_decay, l1, l2), []).append(glob.escape(weight.path))
    keys = ("learning_rate", "weight_decay", "l1", "l2")
    return [{"match": paths, **dict(zip(keys, of, strict=True))} for of, paths in groups.items()]


def _decays(weight: Weight) -> bool:
    if "layer_norm" in weight.name or weight.name.endswith(("_bias", "_b", ".b_0")):
        return False
    # Paddle 3's layers name biases and norms otherwise. The old rule missed the pairwise bias.
    return weight.tensor.ndim > 1 or weight.name.endswith("cls_out_b_pr")

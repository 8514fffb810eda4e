"""One update: forward and backward over a task's batches, then the optimizers."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from palm import runtime
from palm.config.section import make_component
from palm.config.settings import Settings
from palm.datasets.dataset import Batch, later_batches
from palm.errors import PalmError
from palm.heads.dropout import Dropout
from palm.kernels import choose_kernels
from palm.model.model import Model
from palm.runtime import Tensor
from palm.runtime.devices import is_out_of_memory
from palm.runtime.transfers import read_together
from palm.supervision.sources import TOKEN_VECTORS
from palm.training.backpropagation import Backpropagation, Measures, Part
from palm.training.optim.averaging import AVERAGES, Average
from palm.training.optim.groups import treat_parameters
from palm.training.optim.precision import Precision
from palm.training.optim.updater import Gradient, Updater
from palm.training.optim.weighting import LossWeights
from palm.training.parallel.sharding import own_parameters
from palm.training.parallel.workers import Workers
from palm.training.programs import Mode, Program
from palm.training.task import Task


class NotFiniteError(PalmError):
    """The loss or a gradient is NaN or infinite. No weight has changed."""


@dataclass
class Update:
    """What an update did. `losses` are unweighted means; `loss` is what was minimised."""

    step: int
    task: str
    loss: float = 0.0
    learning_rate: float = 0.0
    gradient_norm: float = 0.0
    tokens: int = 0
    losses: dict[str, float] = field(default_factory=dict)
    values: dict[str, float] = field(default_factory=dict)


@contextmanager
def _explaining_lack_of_memory() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        said = " ".join(str(error).split())[-300:]
        raise PalmError(
            f"{runtime.paddle.get_device()} has too little memory for this update, even with one "
            "row in the encoder at a time. Lower `batch_size` and raise `accumulate`, lower the "
            f"reader's `max_length`, or take a smaller encoder. Paddle says: {said}"
        ) from error


class Learner:
    """Owns all that changes a model's weights. Which batches come next is the trainer's matter."""

    def __init__(self, model: Model, settings: Settings, workers: Workers) -> None:
        self.model, self.settings, self.workers = model, settings, workers
        self.kernels = choose_kernels("plain" if settings.static else settings.kernels)
        model.backbone.use_kernels(choose_kernels("padded") if settings.static else self.kernels)
        for layer in model.heads.sublayers():
            if isinstance(layer, Dropout):
                layer.kernels = self.kernels
        treatments = treat_parameters(model, settings)
        self.parameters = {name: treatment.parameter for name, treatment in treatments.items()}
        self.average: Average | None = None
        if settings.average:
            self.average = make_component(settings.average, AVERAGES, Average, self.parameters)
        self.updater = Updater(
            treatments, self.kernels, clip_norm=settings.clip_norm, average=self.average
        )
        shards = settings.shard and workers.count > 1
        self.own = own_parameters(self.parameters, self.updater.tables, workers) if shards else None
        """The parameters that this worker updates, if the workers divide them."""
        if self.average and shards:
            self.average.share = self._share
        self.weights = LossWeights(model.heads, learned=settings.loss_weighting == "uncertainty")
        self.precision = Precision(settings.precision, self.kernels, model.backbone)
        self.backpropagation = Backpropagation(
            model, self.updater, self.weights, self.precision, workers, settings.seed
        )
        self._programs: dict[tuple[str, Mode, tuple[str, ...]], Program] = {}

    def program(self, task: Task, mode: Mode, heads: Collection[str] | None = None) -> Program:
        chosen = tuple(task.heads if heads is None else filter(heads.__contains__, _taught(task)))
        key = task.name, mode, chosen
        if key not in self._programs:
            static = self.settings.static
            self._programs[key] = Program(self.model, task, mode, chosen, static=static)
        return self._programs[key]

    def follow_model(self) -> None:
        """Forget which layers each head reads, as private layers have come or gone."""
        self.backpropagation.names_of.cache_clear()
        self._programs.clear()

    @_explaining_lack_of_memory()
    def update(
        self,
        task: Task,
        batches: Sequence[Batch],
        step: int,
        share: float,
        hook: Callable[[dict[str, Tensor]], None] | None = None,
    ) -> Update:
        """Make update number `step`, counted from 1, from this worker's part of its batches.

        `share` is of the peak rate. A `hook` gets whole tensors.
        """
        if self.average and self.average.applied:
            raise PalmError("The averaged weights are in the model. Call restore() to train on.")
        update, gradients = self.gradients(task, batches, step, sparse=not hook)
        penalty = self.updater.penalise(gradients)
        update.loss += penalty
        if not math.isfinite(update.loss):
            raise NotFiniteError(f"The loss is {update.loss}")
        if hook:
            # The same on every worker, or a hook that adds noise would part their weights.
            runtime.seed(self.settings.seed, step)
            hook(gradients)
        if hook or penalty:
            update.gradient_norm = self.updater.norm(gradients)
        if not math.isfinite(update.gradient_norm):
            raise NotFiniteError("A gradient is not finite")
        if self.own is not None:
            gradients = {name: one for name, one in gradients.items() if name in self.own}
        self.updater.apply(gradients, update.gradient_norm, share, reuse=not hook)
        if self.own is not None:
            self._share(gradients)
        self.weights.learn(update.losses, (self.settings.head_learning_rate or 0) * share)
        self.precision.advance()
        update.learning_rate = (self.settings.learning_rate or 0) * share
        return update

    def gradients(
        self,
        task: Task,
        batches: Sequence[Batch],
        step: int,
        heads: Collection[str] | None = None,
        *,
        sparse: bool = False,
    ) -> tuple[Update, dict[str, Any]]:
        """The losses of the task's heads, or of some, and their gradients. Nothing is changed.

        With `sparse`, the gradient of a word table that was only looked up may be a `RowGradient`.
        """
        chosen = set(_taught(task) if heads is None else heads)
        parts = [
            Part(
                self.program(task, "train", batch.labelled & chosen),
                batch,
                later_batches(batches, at),
            )
            for at, batch in enumerate(batches)
            if batch.labelled & chosen
        ]
        tables, tokens = self.updater.sparse if sparse else {}, sum(b.tokens for b in batches)
        while True:
            measures, gradients = self.backpropagation.run(task, parts, step, tables)
            update = self._read(Update(step, task.name), measures, gradients, tokens)
            if (is_finite := math.isfinite(update.gradient_norm)) or not self.precision.back_off():
                break
            del gradients
        # A loss whose count turned out to be 0 has given zeros, which would still move the weights.
        reached = self.backpropagation.reached(task, update.losses)
        gradients = {name: one for name, one in gradients.items() if name in reached}
        if is_finite and self.precision.scale != 1:
            self.kernels.divide_in_place(list(gradients.values()), self.precision.scale)
        return update, gradients

    def _read(
        self, update: Update, measures: Measures, gradients: Mapping[str, Gradient], tokens: int
    ) -> Update:
        """Fill in an update's numbers, by its one read from the device."""
        counts = {name: [count] for name, count in measures.counts.items()}
        squares = {"norm": self.updater.squares(gradients)}
        counted, terms, values, norm = read_together(
            counts, measures.terms, measures.values, squares
        )
        update.gradient_norm = math.sqrt(sum(norm["norm"])) / self.precision.scale
        means = {name: sum(parts) for name, parts in terms.items() if any(counted[name])}
        sums: Counter[str] = Counter()
        seen: dict[str, list[float]] = {}
        for their_tokens, theirs, shown in self.workers.gather((tokens, means, values)):
            update.tokens += their_tokens
            sums.update(theirs)
            for name, parts in shown.items():
                seen.setdefault(name, []).extend(parts)
        update.losses = dict(sums)
        update.loss = sum(
            (self.weights.of(name) * mean for name, mean in update.losses.items()), 0.0
        )
        update.values = {name: sum(parts) / len(parts) for name, parts in seen.items()}
        return update

    def _share(self, names: Collection[str]) -> None:
        """Trade the named parameters for the other shards'. All workers have the word tables."""
        self.workers.share(self.parameters, [n for n in names if n not in self.updater.tables])


def _taught(task: Task) -> tuple[str, ...]:
    """All that a batch of the task can hold labels for."""
    return (*task.heads, TOKEN_VECTORS)

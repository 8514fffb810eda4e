"""One update: forward and backward over a task's batches, then the optimizers."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from palm import runtime
from palm.config.section import make_component
from palm.config.settings import Settings
from palm.datasets.dataset import Batch, later_batches
from palm.errors import PalmError
from palm.heads.dropout import Dropout
from palm.kernels import choose_kernels
from palm.kernels.sparse import collecting_rows
from palm.model.model import Model
from palm.runtime import Tensor
from palm.supervision.sources import TOKEN_VECTORS
from palm.training.long_texts import LongTexts
from palm.training.optim.averaging import AVERAGES, Average
from palm.training.optim.groups import treat_parameters
from palm.training.optim.precision import Precision
from palm.training.optim.updater import Updater
from palm.training.optim.weighting import LossWeights
from palm.training.parallel.sharding import own_parameters
from palm.training.parallel.workers import Workers
from palm.training.programs import Mode, Program, Result
from palm.training.task import Task

log = logging.getLogger(__name__)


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
        self.own = own_parameters(self.parameters, workers) if shards else None
        """The parameters that this worker updates, if the workers divide them."""
        if self.average and shards:
            self.average.share = partial(workers.share, self.parameters)
        self.weights = LossWeights(model.heads, learned=settings.loss_weighting == "uncertainty")
        self.precision = Precision(settings.precision, self.kernels, model.backbone)
        self._warned: set[str] = set()
        self._names_of = cache(lambda heads: frozenset(model.parameters_of(heads)))
        self._programs: dict[tuple[str, Mode, tuple[str, ...]], Program] = {}

    def program(self, task: Task, mode: Mode, heads: Collection[str] | None = None) -> Program:
        chosen = tuple(task.heads if heads is None else filter(heads.__contains__, _taught(task)))
        key = task.name, mode, chosen
        if key not in self._programs:
            static = self.settings.static
            self._programs[key] = Program(self.model, task, mode, chosen, static=static)
        return self._programs[key]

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
        update.loss += self.updater.penalise(gradients)
        if not math.isfinite(update.loss):
            raise NotFiniteError(f"The loss is {update.loss}")
        if hook:
            # The same on every worker, or a hook that adds noise would part their weights.
            runtime.seed(self.settings.seed, step)
            hook(gradients)
        update.gradient_norm = self.updater.norm(gradients)
        if not math.isfinite(update.gradient_norm):
            raise NotFiniteError("A gradient is not finite")
        if self.own is not None:
            gradients = {name: one for name, one in gradients.items() if name in self.own}
        self.updater.apply(gradients, update.gradient_norm, share)
        if self.own is not None:
            self.workers.share(self.parameters, gradients)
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
        tables = self.updater.sparse if sparse else {}
        while True:
            with collecting_rows(tables) as looked_up:
                update = self._backward(task, batches, step, heads)
            gradients: dict[str, Any]
            gradients = self.workers.add_gradients(
                self._take_gradients(task, update), self.parameters
            )
            for name, rows in self.workers.add_rows(looked_up).items():
                whole = gradients.get(name)
                gradients[name] = rows if whole is None else whole + rows.dense(tables[name])
            if self.precision.scale == 1:
                return update, gradients
            unscaled = {name: grad / self.precision.scale for name, grad in gradients.items()}
            if math.isfinite(self.updater.norm(unscaled)) or not self.precision.back_off():
                return update, unscaled

    def _backward(
        self, task: Task, batches: Sequence[Batch], step: int, heads: Collection[str] | None
    ) -> Update:
        chosen = set(_taught(task) if heads is None else heads)
        work = [
            (self.program(task, "train", batch.labelled & chosen), batch, at)
            for at, batch in enumerate(batches)
            if batch.labelled & chosen
        ]
        # Each sum is divided by the whole update's count, which parts must learn beforehand.
        counts: dict[str, float] | None = None
        if len(work) > 1 or self.workers.count > 1:
            own: Counter[str] = Counter()
            for program, batch, _ in work:
                own.update(program.counts(batch.inputs, batch.labels))
            counts = self.workers.add_up(own)

        means: Counter[str] = Counter()
        values: dict[str, list[float]] = {}
        for part, (program, batch, at) in enumerate(work):
            runtime.seed(self.settings.seed, step, self.workers.rank, part)
            with self.precision.frozen():
                long = LongTexts(self.model, batch, later_batches(batches, at), program.heads)
            with self.precision.cast():
                result = program(batch.inputs, long.labels)
            self.weights.check(result.losses)
            counts = counts or {name: float(loss.count) for name, loss in result.losses.items()}
            terms = {
                name: loss.sum / counts[name]
                for name, loss in result.losses.items()
                if counts[name]
            }
            weighted = [
                term * (self.weights.of(name) * self.precision.scale)
                for name, term in terms.items()
                if self.weights.of(name) and not term.stop_gradient
            ]
            if weighted:
                sum(weighted[1:], weighted[0]).backward()
                for later_pass in long.later_passes(result.later_windows):
                    with self.precision.cast():
                        term = later_pass()
                    term.backward()
                self._warn_of_unread_windows(result)
            means.update({name: term.item() for name, term in terms.items()})
            for name, value in result.values.items():
                values.setdefault(name, []).append(value.mean().item())

        update = Update(step, task.name)
        sums: Counter[str] = Counter()
        seen: dict[str, list[float]] = {}
        own_tokens = sum(batch.tokens for batch in batches)
        for tokens, theirs, shown in self.workers.gather((own_tokens, dict(means), values)):
            update.tokens += tokens
            sums.update(theirs)
            for name, parts in shown.items():
                seen.setdefault(name, []).extend(parts)
        update.losses = dict(sums)
        update.loss = sum(
            (self.weights.of(name) * mean for name, mean in update.losses.items()), 0.0
        )
        update.values = {name: sum(parts) / len(parts) for name, parts in seen.items()}
        return update

    def _warn_of_unread_windows(self, result: Result) -> None:
        for head, later in result.later_windows.items():
            if later.grad is None and self.weights.of(head) and head not in self._warned:
                self._warned.add(head)
                log.warning(
                    f"Head {head!r} learns only from the first window of a long text, as its loss "
                    "reads none of the outputs that its target decodes. Let it read those."
                )

    def _take_gradients(self, task: Task, update: Update) -> dict[str, Tensor]:
        # A static program gives zeros, not nothing, to a head whose loss was left out.
        heads = {name.partition(".")[0] for name in update.losses if self.weights.of(name)}
        reached = self._names_of(frozenset(heads & task.heads.keys()))
        if TOKEN_VECTORS in update.losses:
            reached |= set(self.model.path_of(next(iter(task.heads))).values())
        gradients = {}
        for name, parameter in self.parameters.items():
            if (gradient := parameter.grad) is not None:
                if name in reached:
                    # A handle of its own, as clearing empties the parameter's.
                    gradients[name] = gradient.detach().view(gradient.shape)
                parameter.clear_gradient(False)
        return gradients


def _taught(task: Task) -> tuple[str, ...]:
    """All that a batch of the task can hold labels for."""
    return (*task.heads, TOKEN_VECTORS)

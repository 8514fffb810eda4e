"""The forward and backward passes of one update, over its batches and its workers."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from palm import runtime
from palm.datasets.dataset import Batch
from palm.kernels.sparse import collecting_rows
from palm.model.model import Model
from palm.model.splitting import GradientCache
from palm.runtime import Tensor, paddle
from palm.runtime.devices import is_out_of_memory, release_memory
from palm.supervision.sources import TOKEN_VECTORS
from palm.training.long_texts import LongTexts
from palm.training.optim.precision import Precision
from palm.training.optim.updater import Gradient, Updater
from palm.training.optim.weighting import LossWeights
from palm.training.parallel.reducing import Reducer
from palm.training.parallel.workers import Workers
from palm.training.programs import Program, Result
from palm.training.task import Task

log = logging.getLogger(__name__)

_LEAST_COUNT = 1e-12


class Part(NamedTuple):
    """A batch that has labels, with those of its long texts' later windows."""

    program: Program
    batch: Batch
    later: Sequence[Batch]


@dataclass
class Measures:
    """This worker's numbers by name, which may still be on the device."""

    counts: dict[str, Tensor | float]
    """Each loss's, over the whole update."""
    terms: dict[str, list[Tensor]] = field(default_factory=lambda: defaultdict(list))
    """Each part's share of a loss's mean."""
    values: dict[str, list[Tensor]] = field(default_factory=lambda: defaultdict(list))


class Backpropagation:
    """Only long texts and several workers make it read from the device, and so wait for it."""

    def __init__(
        self,
        model: Model,
        updater: Updater,
        weights: LossWeights,
        precision: Precision,
        workers: Workers,
        seed: int,
    ) -> None:
        self.model, self.weights, self.precision = model, weights, precision
        self.workers, self.seed = workers, seed
        self.parameters = {name: one.parameter for name, one in updater.treatments.items()}
        self.most_tokens: int | None = None
        """In one pass of the encoder, once the device has run out of memory."""
        self._reducer = None
        if workers.count > 1:
            self._reducer = Reducer(workers, self.parameters, updater.tables)
        self._warned: set[str] = set()
        self.names_of = cache(lambda heads: frozenset(model.parameters_of(heads)))

    def run(
        self, task: Task, parts: Sequence[Part], step: int, tables: Mapping[str, Tensor]
    ) -> tuple[Measures, dict[str, Gradient]]:
        """The gradients are all workers', times the loss scale. Those of `tables` may be rows."""
        counts = self._counts(parts)
        if self._reducer:
            self._reducer.begin(self.reached(task, [name for name in counts if counts[name]]))
        while True:
            try:
                with collecting_rows(tables) as looked_up:
                    measures = self._passes(task, parts, step, counts)
                break
            except Exception as error:
                self._take_gradients(())
                if not (is_out_of_memory(error) and self._split_further(parts)):
                    raise
            # Only here is the failed pass's memory free, as the error held on to it.
            release_memory()
        gradients: dict[str, Gradient] = dict(self._reducer.finish()) if self._reducer else {}
        gradients |= self._take_gradients(
            () if self._reducer else self.reached(task, measures.terms)
        )
        for name, rows in self.workers.add_rows(looked_up).items():
            whole = gradients.get(name)
            gradients[name] = rows if whole is None else whole + rows.dense(tables[name])
        return measures, gradients

    def reached(self, task: Task, losses: Collection[str]) -> frozenset[str]:
        """The parameters that these losses train. A static program gives the others zeros."""
        heads = {name.partition(".")[0] for name in losses if self.weights.of(name)}
        reached = self.names_of(frozenset(heads & task.heads.keys()))
        if TOKEN_VECTORS in losses:
            reached |= set(self.model.path_of(next(iter(task.heads))).values())
        return reached

    def _counts(self, parts: Sequence[Part]) -> dict[str, float]:
        """Each sum is divided by the whole update's count, which several parts must learn first."""
        if len(parts) < 2 and self.workers.count == 1:
            return {}
        own: Counter[str] = Counter()
        for program, batch, _ in parts:
            own.update(program.counts(batch.inputs, batch.labels))
        return self.workers.add_up(own)

    def _passes(
        self, task: Task, parts: Sequence[Part], step: int, counts: Mapping[str, float]
    ) -> Measures:
        measures = Measures(dict(counts))
        if self.most_tokens is not None:
            self.model.gradient_cache = GradientCache(self.most_tokens, self.model.backbone.outputs)
        try:
            for number, part in enumerate(parts):
                runtime.seed(self.seed, step, self.workers.rank, number)
                self._pass(task, part, measures, is_last=part is parts[-1])
        finally:
            self.model.gradient_cache = None
        return measures

    def _pass(self, task: Task, part: Part, measures: Measures, *, is_last: bool) -> None:
        program, batch, later = part
        with self.precision.frozen():
            long = LongTexts(self.model, batch, later, program.heads)
        with self.precision.cast():
            result = program(batch.inputs, long.labels)
        self.weights.check(result.losses)
        weighted = {}
        for name, (total, own_count) in result.losses.items():
            count = measures.counts.setdefault(name, own_count)
            if paddle.is_tensor(count):
                term = total / count.detach().astype("float32").clip(min=_LEAST_COUNT)
            elif count:
                term = total / count
            else:
                continue
            measures.terms[name].append(term.detach())
            if self.weights.of(name) and not term.stop_gradient:
                weighted[name] = term * (self.weights.of(name) * self.precision.scale)
        for name, value in result.values.items():
            measures.values[name].append(value.mean())
        if weighted:
            ends_update = is_last and not (result.later_windows or self.model.gradient_cache)
            reducer = self._reducer if ends_update else None
            first, *rest = weighted.values()
            with reducer.overlapping(self.reached(task, weighted)) if reducer else nullcontext():
                sum(rest, first).backward()
            self._further_passes(self._second_passes())
            self._further_passes(long.later_passes(result.later_windows))
            self._warn_of_unread_windows(result)

    def _warn_of_unread_windows(self, result: Result) -> None:
        for head, later in result.later_windows.items():
            if later.grad is None and self.weights.of(head) and head not in self._warned:
                self._warned.add(head)
                log.warning(
                    f"Head {head!r} learns only from the first window of a long text, as its loss "
                    "reads none of the outputs that its target decodes. Let it read those."
                )

    def _further_passes(self, passes: Iterable[Callable[[], Tensor]]) -> None:
        for one in passes:
            with self.precision.cast(), self.model.mode(training=True):
                term = one()
            term.backward()
            self._further_passes(self._second_passes())

    def _second_passes(self) -> Iterable[Callable[[], Tensor]]:
        return self.model.gradient_cache.second_passes() if self.model.gradient_cache else ()

    def _split_further(self, parts: Sequence[Part]) -> bool:
        """Halve the encoder's passes. False if each has one row already."""
        sizes = []
        for batch in [batch for part in parts for batch in (part.batch, *part.later)]:
            if (mask := batch.inputs.get("attention_mask")) is not None:
                size = min(mask.size, self.most_tokens or mask.size)
                sizes += [size] if size >= 2 * mask.shape[1] else []
        if not sizes:
            return False
        if self.most_tokens is None:
            log.warning(
                f"{paddle.get_device()} ran out of memory, so large batches now pass the encoder "
                "in parts. The gradient is the same, at the price of a second forward pass, which "
                "a lower `batch_size` with `accumulate` would spare."
            )
        self.most_tokens = max(sizes) // 2
        return True

    @paddle.no_grad()
    def _take_gradients(self, names: Collection[str]) -> dict[str, Tensor]:
        """Clear every parameter's gradient, and give the named ones'."""
        gradients = {}
        for name, parameter in self.parameters.items():
            if (gradient := parameter.grad) is not None:
                if name in names:
                    # A handle of its own, as clearing empties the parameter's.
                    gradients[name] = paddle._C_ops.view_shape(gradient, gradient.shape)
                parameter.clear_gradient(False)
        return gradients

"""The one training loop."""

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary, ref

import numpy as np

from palm import runtime
from palm.backbones.backbone import Backbone
from palm.config.section import validate
from palm.config.settings import Settings
from palm.datasets.dataset import Batch
from palm.datasets.mixing import Plan
from palm.datasets.scoring import Scored, Scores
from palm.errors import PalmError, about, suggest
from palm.heads import Head
from palm.model.model import Model
from palm.model.origins import checksum, pretrained_origins
from palm.model.private import check_private
from palm.model.state import assign
from palm.model.storage import save_model
from palm.model.trees import Tree
from palm.runtime import nn
from palm.training.callbacks import Callback
from palm.training.components import make_component
from palm.training.defaults import CHOSEN, as_begun, choose, starts_fitted
from palm.training.evaluation import score_task
from palm.training.learner import Learner, NotFiniteError, Update
from palm.training.likening import choose_likeness
from palm.training.optim.averaging import Average
from palm.training.optim.groups import is_frozen
from palm.training.optim.schedules import make_schedule
from palm.training.parallel.workers import Workers
from palm.training.programs import Mode, Program
from palm.training.provenance import origin_of, record
from palm.training.task import Task, read_tasks

log = logging.getLogger(__name__)


_trained_with: WeakKeyDictionary[Head, ref[Backbone]] = WeakKeyDictionary()


class Loop:
    """A model, its tasks, and the generator that updates the one from the others."""

    def __init__(self, backbone: Backbone, tasks: Sequence[Task], **settings: Any) -> None:
        given = validate(Settings, settings)
        unset = {key for key in CHOSEN if getattr(given, key) is None}
        self.given = {k: value for k, value in given if k in given.model_fields_set - unset}
        """The settings that the user has set. `settings` has them all."""
        device = runtime.set_device(given.device)
        self.workers = Workers()
        if given.threads:
            runtime.set_threads(given.threads)
        heads = read_tasks(tasks)
        for name, head in heads.items():
            if head in _trained_with and _trained_with[head]() is not backbone:
                log.warning(
                    f"Head {name!r} has been trained on another backbone, and keeps those weights. "
                    "For a fresh start, make its task and heads anew."
                )
        self.model = Model(backbone, heads, seed=given.seed)
        self.model.to(device)
        self.workers.align(self.model)
        self.tasks = {task.name: task for task in tasks}
        self.callbacks: list[Callback] = [make_component(c, {}, Callback) for c in given.callbacks]
        self.origins = pretrained_origins(self.model)
        """A checksum of each part of the starting weights that is not random."""
        self._provenance = origin_of(backbone)
        self.kept: dict[str, int] = {}
        """The heads that come from an earlier model, and how many private layers each had."""
        self.step = 0
        self.stopping = False
        self.seconds = 0.0
        self.tokens = 0
        self.current_batches: list[Batch] = []
        self.scored: dict[str, dict[str, Scored]] = {}
        """For each split, each head's rows and predictions at the latest evaluation."""
        self.card_scores: Mapping[str, Scores] = {}
        """By split, what `save` writes into the model card."""
        self.settings, self._planned = given, dict[str, Any]()
        self.warnings: list[str] = []
        self._as_made: dict[Any, str] = {head: _checksum(head) for head in heads.values()}
        """Of heads and private layers, to tell whether a program has set their weights since."""
        self.configure()
        self._warn(*(w for task in tasks for w in task.corpus.warnings()), *self.plan.warnings())

    def _warn(self, *warnings: str) -> None:
        self.warnings += warnings
        for warning in warnings:
            log.warning(warning)

    def configure(self, began: Mapping[str, Any] | None = None) -> None:
        """Plan the run; given the identity that it `began` with, by the defaults of that time."""
        backbone = self.model.backbone
        if began:
            backbone.continue_from(began.get("backbone", {}))
        if self._planned:
            # What a program has written into `settings` since counts as set.
            self.given |= {k: value for k, value in self.settings if value != self._planned[k]}
        pretrained = not self.origins.keys().isdisjoint(("backbone", "start_from"))
        fits = pretrained and self.given.get("head_start") != "random"
        for task in self.tasks.values():
            for name in [name for name in task.heads if self._is_new(name)]:
                choose_likeness(self.model, task, name, by_default=fits, began=began)
        if began:
            settings, options = as_begun(self.given, self.tasks, backbone, began)
            if settings == self.settings and all(
                options[n] == t.options for n, t in self.tasks.items()
            ):
                return
        else:
            settings, options = choose(
                self.given, self.tasks, backbone, pretrained=pretrained, kept=self.kept
            )
        self.settings, self._planned = settings, dict(settings)
        for task in self.tasks.values():
            self.model.check(task.name, task.codec)
        for name, task in self.tasks.items():
            task.options = options[name]
        self._branch()
        self.plan = plan_of(self.tasks, self.settings)
        schedule = make_schedule(self.settings.schedule, self.settings.warmup, self.plan.steps)
        self.learner = Learner(self.model, self.settings, schedule, self.workers)
        self._done = self.plan.updates_until(self.step)

    def _branch(self) -> None:
        counts = {name: task.options.private_layers or 0 for name, task in self.tasks.items()}
        # If all have private layers, the encoder's own would lie idle, so one task takes those.
        keeper = min(counts, key=counts.__getitem__)
        for name, task in self.tasks.items():
            with about(f"Task {name!r}"):
                check_private(self.model.backbone, counts[name])
            self.model.branch(name, task.heads, 0 if name == keeper else counts[name])
        self._as_made |= {
            p: _checksum(p) for p in self.model.private.values() if p not in self._as_made
        }
        carried = [head for task in self.tasks.values() if task.is_carried for head in task.heads]
        for parameter in self.model.parameters_of(carried).values():
            parameter.stop_gradient = True

    def follow_backbone(self) -> None:
        """What a program has loaded or frozen in the backbone holds for its fresh copies too."""
        originals = dict(self.model.backbone.named_parameters())
        for copy in () if "start_from" in self.origins else self.model.private.values():
            if self._is_as_made(copy):
                for name, parameter in copy.named_parameters():
                    assign(parameter, originals[name].numpy())
                    by_hand = is_frozen(name, originals[name], [])
                    parameter.stop_gradient = parameter.stop_gradient or by_hand

    def heads_to_fit(self, task: Task) -> list[str]:
        """Those that start from a linear fit."""
        heads = [name for name in task.heads if self.is_untouched(name)]
        return [n for n in heads if starts_fitted(task, task.heads[n], self.settings.head_start)]

    def taggers_to_fit(self, task: Task) -> list[str]:
        """Under `auto`, these are fitted only if their word vectors turn out to be faint."""
        if self.settings.head_start == "random" or not self.plan.quotas[task.name]:
            return []
        return [n for n, head in task.heads.items() if head.has_word_start and self.is_untouched(n)]

    def is_untouched(self, name: str) -> bool:
        """Whether a head is not kept, trained, frozen or set by hand."""
        head = self.model.heads[name]
        frozen = any(parameter.stop_gradient for parameter in head.parameters())
        return self._is_new(name) and not frozen and self._is_as_made(head)

    def _is_new(self, name: str) -> bool:
        return name not in self.kept and self.model.heads[name] not in _trained_with

    def _is_as_made(self, part: nn.Layer) -> bool:
        return self._as_made.get(part) == _checksum(part)

    def updates(self) -> Iterator[Update]:
        """Train from the current step to the last, yielding after each update. Writes nothing."""
        _trained_with.update(dict.fromkeys(self.model.heads.values(), ref(self.model.backbone)))
        while self.step < self.plan.steps and not self.stopping:
            started = time.perf_counter()
            task = self.tasks[self.plan.task_at(self.step)]
            rows, epoch = self.plan.rows_at(task.name, self._done[task.name])
            hook = partial(self.call, "before_update", task) if self._has_hook() else None
            clock, share = self.clock(task.name)
            share *= task.options.rate_scale or 1
            runtime.seed(self.settings.seed, clock, self.workers.rank)
            try:
                self.current_batches = self.batches(task, rows, epoch)
                update = self.learner.update(task, self.current_batches, clock, hook, share)
            except NotFiniteError as error:
                raise NotFiniteError(f"{error} {self._describe(task, rows)}") from None
            update.step = self.step = self.step + 1
            self._done[task.name] += 1
            self.seconds += time.perf_counter() - started
            self.tokens += update.tokens
            self.call("after_update", update)
            yield update

    def _has_hook(self) -> bool:
        hooks = (getattr(one.before_update, "__func__", None) for one in self.callbacks)
        return any(hook is not Callback.before_update for hook in hooks)

    def clock(self, task: str) -> tuple[int, float]:
        """The number that seeds the next update, and its share of the peak rate.

        With private layers each task counts its own updates, as it would alone. So a task with a
        whole private encoder trains exactly as its lone model does.
        """
        if not self.model.private:
            return self.step + 1, self.learner.schedule(self.step + 1)
        own, quota, warmup = self._done[task] + 1, self.plan.quotas[task], self.settings.warmup
        if warmup >= 1:
            warmup = max(round(warmup * quota / self.plan.steps), 1)
        return own, make_schedule(self.settings.schedule, warmup, quota)(own)

    def rehearse(self) -> None:
        """Meet, on a row of each task, the mistakes that only a pass of the model shows."""
        for task in self.tasks.values():
            if self.plan.quotas[task.name]:
                batches = self.batches(task, np.arange(1), 0, ())
                self.learner.gradients(task, batches, 1, sparse=True)

    def evaluate(self, split: str = "dev") -> Scores:
        """Metrics by head on "dev" or "test", with the averaged weights if there are any."""
        if split not in ("dev", "test"):
            raise PalmError(f"There is no split {split!r} to evaluate; there are dev and test.")
        with self.averaged():
            self.scored[split] = {
                head: scored
                for task in self.tasks.values()
                if split in task.corpus.held_out
                for head, scored in score_task(self.learner, task, split).items()
            }
        return {head: scored.metrics() for head, scored in self.scored[split].items()}

    def save(self, folder: str | Path, step: int | None = None) -> None:
        """Write the model as it is now, with the averaged weights if there are any."""
        codecs = {name: task.codec for name, task in self.tasks.items()}
        provenance = record(self._provenance, self.tasks, self.card_scores).model_dump()
        step = self.step if step is None else step
        with self.averaged():
            save_model(Path(folder), self.model, codecs, step=step, provenance=provenance)

    def program(self, task: str, mode: Mode) -> Program:
        if task not in self.tasks:
            raise PalmError(f"There is no task {task!r}. {suggest(task, self.tasks, noun='tasks')}")
        return self.learner.program(self.tasks[task], mode)

    @property
    def average(self) -> Average | None:
        return self.learner.average

    def averaged(self) -> AbstractContextManager[None]:
        return self.average.apply() if self.average else nullcontext()

    def batches(
        self, task: Task, rows: np.ndarray, epoch: int, callbacks: Sequence[Callback] | None = None
    ) -> list[Batch]:
        """This worker's share of some training rows, as the (or these) callbacks leave it."""
        own = rows[self.workers.rank :: self.workers.count]
        if task.corpus.train is None or not len(own):
            return []
        limit = -(-(task.options.batch_size or self.settings.batch_size) // self.workers.count)
        batches = task.corpus.train.batches(own, limit=limit, seed=self.settings.seed, epoch=epoch)
        for batch in batches:
            for callback in self.callbacks if callbacks is None else callbacks:
                callback.on_batch(self, task, batch)  # type: ignore[arg-type]
        return batches

    def call(self, moment: str, *args: Any) -> None:
        for callback in self.callbacks:
            getattr(callback, moment)(self, *args)

    def get_extra_state(self) -> Tree:
        return {key: getattr(self, key) for key in ("step", "stopping", "seconds", "tokens")}

    def set_extra_state(self, state: Tree) -> None:
        vars(self).update(state)
        self._done = self.plan.updates_until(self.step)

    def _describe(self, task: Task, rows: np.ndarray) -> str:
        return (
            f"at step {self.step + 1}, in task {task.name!r}, on the rows at "
            f"{task.corpus.locate(rows)}. The update was not made. Check those rows, or lower "
            "the learning rate."
        )


def _checksum(part: nn.Layer) -> str:
    return checksum(dict(part.named_parameters()))


def plan_of(tasks: Mapping[str, Task], settings: Settings) -> Plan:
    for task in tasks.values():
        if task.corpus.train is None and settings.steps != 0 and not task.is_carried:
            raise PalmError(f"Task {task.name!r} has no `train` file. Name one, or set steps=0.")
    rows = {name: len(task.corpus.train or ()) for name, task in tasks.items()}
    return Plan(rows, {name: task.options for name, task in tasks.items()}, settings)

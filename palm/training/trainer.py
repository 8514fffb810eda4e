"""The one training loop."""

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from palm import runtime
from palm.backbones.backbone import Backbone
from palm.config.section import validate
from palm.config.settings import Settings
from palm.datasets.dataset import Batch
from palm.datasets.mixing import Plan
from palm.errors import PalmError, suggest
from palm.inference.manifest import Manifest
from palm.inference.scoring import Scored, Scores
from palm.model.model import Model
from palm.model.storage import save_model
from palm.model.transfer import Transfer, start_from
from palm.model.trees import Tree
from palm.training.callbacks import Callback
from palm.training.components import make_component
from palm.training.evaluation import score_task
from palm.training.learner import Learner, NotFiniteError, Update
from palm.training.methods.affinity import Affinity
from palm.training.methods.pcgrad import PCGrad
from palm.training.optim.averaging import Average
from palm.training.optim.schedules import default_head_rate, default_rate, make_schedule
from palm.training.parallel.workers import Workers
from palm.training.programs import Mode, Program
from palm.training.run.fitting import Fit
from palm.training.task import Task, read_tasks

log = logging.getLogger(__name__)


class MultiHeadTrainer:
    """Trains several tasks on one backbone.

    Args:
        settings: The keys of a job's `trainer` section. `optimizer` and `callbacks` also take
            objects.
    """

    def __init__(self, backbone: Backbone, tasks: Sequence[Task], **settings: Any) -> None:
        self.settings = validate(Settings, settings)
        if self.settings.learning_rate is None:
            layers = max((backbone.depth_of(n) for n, _ in backbone.named_parameters()), default=0)
            self.settings.learning_rate = default_rate(backbone.hidden_size, layers)
        if self.settings.head_learning_rate is None:
            self.settings.head_learning_rate = default_head_rate(self.settings.learning_rate)
        device = runtime.set_device(self.settings.device)
        self.workers = Workers()
        if self.settings.threads:
            runtime.set_threads(self.settings.threads)

        self.model = Model(backbone, read_tasks(tasks), seed=self.settings.seed)
        self.model.to(device)
        self.workers.align(self.model)
        self.tasks = {task.name: task for task in tasks}
        for task in tasks:
            self.model.check(task.name, task.route)
        self.plan = plan_of(self.tasks, self.settings)
        schedule = make_schedule(self.settings.schedule, self.settings.warmup, self.plan.steps)
        self.learner = Learner(self.model, self.settings, schedule, self.workers)
        self.callbacks: list[Callback] = [
            *([PCGrad()] if self.settings.pcgrad else []),
            *([Affinity()] if self.settings.affinity else []),
            *(make_component(spec, {}, Callback) for spec in self.settings.callbacks),
        ]

        self.step = 0
        self.stopping = False
        self.seconds = 0.0
        self.tokens = 0
        self.current_batches: list[Batch] = []
        self.scored: dict[str, dict[str, Scored]] = {}
        """For each split, each head's rows and predictions at the latest evaluation."""
        self._done = self.plan.updates_until(0)
        for warning in [w for task in tasks for w in task.corpus.warnings()] + self.plan.warnings():
            log.warning(warning)

    def updates(self) -> Iterator[Update]:
        """Train from the current step to the last, yielding after each update. Writes nothing."""
        while self.step < self.plan.steps and not self.stopping:
            started = time.perf_counter()
            task = self.tasks[self.plan.task_at(self.step)]
            rows, epoch = self.plan.rows_at(task.name, self._done[task.name])
            hook = partial(self.call, "before_update", task)
            runtime.seed(self.settings.seed, self.step + 1, self.workers.rank)
            try:
                self.current_batches = self.batches(task, rows, epoch)
                update = self.learner.update(task, self.current_batches, self.step + 1, hook)
            except NotFiniteError as error:
                raise NotFiniteError(f"{error} {self._describe(task, rows)}") from None
            self.step += 1
            self._done[task.name] += 1
            self.seconds += time.perf_counter() - started
            self.tokens += update.tokens
            self.call("after_update", update)
            yield update

    def fit(
        self, output: str | Path, *, resume: bool = False, overwrite: bool = False
    ) -> dict[str, Any]:
        """Train, log, evaluate and save into a run folder, and give its `results.json`."""
        return Fit(self, output).run(resume=resume, overwrite=overwrite)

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

    def save(self, folder: str | Path) -> None:
        """Write the model as it is now, with the averaged weights if there are any."""
        routes = {name: task.route for name, task in self.tasks.items()}
        with self.averaged():
            save_model(Path(folder), self.model, routes, step=self.step)

    def start_from(
        self,
        model: str | Path,
        heads: Mapping[str, str] | Sequence[str] | None = None,
        rename: Mapping[str, str] | None = None,
    ) -> Transfer:
        """Load an earlier model's backbone and chosen heads, and say what was left out."""
        # Only its weights and labels are read, so none of the code that it names is run.
        return start_from(self.model, Manifest.open(model, allow_plugins=True), heads, rename)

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
                callback.on_batch(self, task, batch)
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
        train = task.corpus.train
        lines = ", ".join(map(str, sorted(train.lines(rows))[:64])) if train else ""
        return (
            f"at step {self.step + 1}, in task {task.name!r}, on the rows at lines {lines} of "
            f"{task.corpus.files['train']}. The update was not made. Check those rows, or lower "
            "the learning rate."
        )


class Trainer(MultiHeadTrainer):
    """Trains one task, with one head or several."""

    def __init__(self, backbone: Backbone, task: Task, **settings: Any) -> None:
        super().__init__(backbone, [task], **settings)


def plan_of(tasks: Mapping[str, Task], settings: Settings) -> Plan:
    for task in tasks.values():
        if task.corpus.train is None and settings.steps != 0:
            raise PalmError(f"Task {task.name!r} has no `train` file. Name one, or set steps=0.")
    rows = {name: len(task.corpus.train or ()) for name, task in tasks.items()}
    return Plan(rows, {name: task.options for name, task in tasks.items()}, settings)

"""The one trainer: a model, a recipe, and the generator that follows the recipe."""

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from palm import runtime
from palm.backbones.backbone import Backbone
from palm.config.section import make_component, validate
from palm.config.settings import Settings
from palm.data.similar_warnings import merge_similar
from palm.datasets.dataset import Batch
from palm.datasets.scoring import Scored, Scores
from palm.errors import PalmError, suggest
from palm.heads.head import Start
from palm.model.storage import save_model
from palm.model.transfer import Transfer
from palm.model.trees import Tree
from palm.plugins import find_class
from palm.runtime import Tensor
from palm.supervision.sources import Distillation
from palm.training.assembly import assemble, follow_backbone, sizes
from palm.training.calibration import prepare_calibration
from palm.training.callbacks import BY_SETTING
from palm.training.callbacks.callback import Callback, changes_gradients
from palm.training.evaluation import score_task
from palm.training.inheriting import Earlier
from palm.training.initialization import initialize_heads
from palm.training.labelling import StageAnswers
from palm.training.learner import Learner, NotFiniteError, Update
from palm.training.lone_models import LoneModels
from palm.training.objections import batch_warnings, check_teachers
from palm.training.optim.averaging import Average
from palm.training.optim.groups import is_frozen
from palm.training.optim.schedules import make_schedule
from palm.training.parallel.workers import Workers
from palm.training.programs import Mode, Program
from palm.training.provenance import origin_of, record
from palm.training.recipe import Request, Stage
from palm.training.resolve import resolve
from palm.training.run.fitting import Fit
from palm.training.run.folder import RunFolder
from palm.training.run.identity import continues
from palm.training.stage_teachers import StageTeachers
from palm.training.task import Task

log = logging.getLogger(__name__)


class MultiHeadTrainer:
    """Trains several tasks on one backbone.

    Args:
        settings: The keys of a job's `trainer` section. `optimizer` and `callbacks` also take
            objects.
    """

    _is_held_by_a_program = False

    def __init__(self, backbone: Backbone, tasks: Sequence[Task], **settings: Any) -> None:
        self._build(Request(backbone, tasks, settings))
        self._is_held_by_a_program = True
        # At once, so that any weights that the program sets afterwards are the ones that stay.
        self.initialize()

    @classmethod
    def of(cls, request: Request) -> "MultiHeadTrainer":
        """A trainer whose heads are initialised only once it trains."""
        trainer = cls.__new__(cls)
        trainer._build(request)
        return trainer

    def _build(self, request: Request, said: Sequence[str] = ()) -> None:
        given = validate(Settings, request.settings)
        device = runtime.set_device(given.device)
        self.workers = Workers()
        if given.threads:
            runtime.set_threads(given.threads)
        self.request, self.recipe = request, resolve(request)
        recipe = self.recipe
        self.settings = recipe.settings.model_copy()
        self.tasks: Mapping[str, Task] = recipe.tasks
        assembled = assemble(request.backbone, recipe, device)
        self.model, self.origins, self._transfer, self._frozen = assembled
        """`origins` has a checksum of each part of the starting weights that is not random."""
        self.workers.align(self.model)
        self.learner = Learner(self.model, self.settings, self.workers)
        built_in = [path for key, path in BY_SETTING.items() if getattr(self.settings, key)]
        self.callbacks: list[Callback] = [find_class(path, {}, Callback)() for path in built_in]
        teachers = given.made(Distillation)
        own = [
            spec for spec in given.callbacks if getattr(spec, "_component", None) not in teachers
        ]
        self.callbacks += [make_component(spec, {}, Callback) for spec in own]
        self.step, self.stopping, self.seconds, self.tokens = 0, False, 0.0, 0
        self.current_batches: list[Batch] = []
        self.scored: dict[str, dict[str, Scored]] = {}
        """For each split, each head's rows and predictions at the latest evaluation."""
        self.warnings = merge_similar(
            [*recipe.warnings, *batch_warnings(recipe, self.workers.count)]
        )
        for warning in [warning for warning in self.warnings if warning not in said]:
            log.warning(warning)
        for note in (*recipe.notes, *sizes(self.model, recipe)):
            log.info(note)
        self.notes: list[str] = []
        """What the run has done with unlabelled text and weak labels, for its results."""
        self.skipped: dict[str, int] = {}
        """By task, the updates that `end_stage` has left out. `step` counts them too."""
        self._is_initialized = False
        self.lone = LoneModels(self)
        self.provenance = origin_of(request.backbone, recipe.earlier, self.tasks)
        self._seek({})
        check_teachers(recipe, self.learner)

    def start_from(
        self,
        model: str | Path,
        heads: Mapping[str, str] | Sequence[str] | None = None,
        rename: Mapping[str, str] | None = None,
        *,
        replay: bool = True,
        allow_plugins: bool = False,
    ) -> Transfer:
        """Load an earlier model's backbone and chosen heads, and say what was left out."""
        own = [head for task in self.request.tasks for head in task.heads]
        earlier = Earlier.to_start_from(
            model,
            own,
            heads,
            rename,
            pretrained=self._pretrained_heads(),
            replay=replay,
            allow_plugins=allow_plugins,
        )
        self._begin_again(earlier=earlier)
        assert self._transfer
        return self._transfer

    def extend(
        self,
        model: str | Path,
        *,
        allow_plugins: bool = False,
        layers_from: str | Path | None = None,
        remove: Sequence[str] = (),
        replay: bool = True,
    ) -> None:
        """Take on an earlier model. The trainer's own tasks are added to it, or trained further.

        New tasks' private layers start as `layers_from`'s: by default, the hub model's that it
        began as. All other heads stay unchanged, but for the heads or tasks in `remove`.
        """
        earlier = Earlier.to_extend(
            model,
            {task.name: task.heads for task in self.request.tasks},
            pretrained=self._pretrained_heads(),
            allow_plugins=allow_plugins,
            layers_from=layers_from,
            remove=remove,
            replay=replay,
        )
        self._begin_again(earlier=earlier)

    def _pretrained_heads(self) -> list[str]:
        written = (item for task in self.request.tasks for item in task.written.items())
        return [head for head, keys in written if keys.get("init_from")]

    def fit(
        self, output: str | Path, *, resume: bool = False, overwrite: bool = False
    ) -> dict[str, Any]:
        """Train, log, evaluate and save into a run folder, and give its `results.json`."""
        began = self.workers.lead(RunFolder(output).began_with) if resume else None
        if began and not continues(self, began):
            self._begin_again(began=began)
        return Fit(self, output).run(resume=resume, overwrite=overwrite)

    def _begin_again(self, **changes: Any) -> None:
        """Make a new recipe. What the program has written into `settings` counts as set."""
        written = {k: v for k, v in self.settings if v != getattr(self.recipe.settings, k)}
        request = replace(self.request, settings={**self.request.settings, **written}, **changes)
        for parameter in self._frozen:
            parameter.stop_gradient = False
        heads = self.model.heads.named_parameters()
        frozen = {name for name, parameter in heads if is_frozen(name, parameter, [])}
        for task in request.tasks:
            for name, head in task.heads.items():
                if self.recipe.starts[name] is not Start.GIVEN:
                    head.remake(**task.written[name])
        self._build(request, said=self.warnings)
        for name, parameter in self.model.heads.named_parameters():
            parameter.stop_gradient |= name in frozen
        self.initialize()

    def initialize(self) -> None:
        """Give the heads their first weights from the training rows. A second call does nothing."""
        if self._is_initialized or self.step:
            return
        self._is_initialized, started = True, time.perf_counter()
        initialize_heads(self)
        self.seconds += time.perf_counter() - started

    def updates(self) -> Iterator[Update]:
        """Train from the current step to the last, yielding after each update. Writes nothing."""
        self.initialize()
        if self._is_held_by_a_program and not (self.step or self.stopping or self.recipe.earlier):
            follow_backbone(self.model)
        while self.step < self.recipe.steps and not self.stopping:
            started = time.perf_counter()
            if self.recipe.stage_at(self.step) is not self.stage:
                self._seek({})
            if self.step == self.recipe.first_step(self.stage) > 0:
                # Moments from the end of a stage, when gradients are tiny, would make wild steps.
                self.learner.updater.set_extra_state({"counts": {}, "slots": {}})
            if self.step == self.recipe.merge_step:
                log.info("The tasks' lone models now teach one encoder, merged from theirs.")
                self.lone.merge(teach=self._teachers.ask)
            plan = self.stage.plan
            task = self.tasks[plan.task_at(self.step - self.recipe.first_step(self.stage))]
            update = self._update(task, *plan.rows_at(task.name, self._done[task.name]))
            update.step = self.step = self.step + 1
            self._done[task.name] += 1
            if self.recipe.merged and self.step == self.recipe.steps:
                self.notes += self.lone.restore_hurt()
            self.seconds += time.perf_counter() - started
            self.tokens += update.tokens
            self.call("after_update", update)
            yield update

    def remember_lone_models(self) -> None:
        """Those that dev has just shown to be at their best, if they are still to be merged."""
        if self.recipe.merge_step is not None and self.step <= self.recipe.merge_step:
            self.lone.remember()

    def end_stage(self) -> None:
        """Leave out the rest of the stage. If it is the last, the run ends."""
        if self.stage is self.recipe.stages[-1]:
            self.stopping = True
        else:
            for task, quota in self.stage.plan.quotas.items():
                self.skipped[task] = self.skipped.get(task, 0) + quota - self._done[task]
            self.step = self.recipe.first_step(self.stage) + self.stage.plan.steps

    def _update(self, task: Task, rows: np.ndarray, epoch: int) -> Update:
        clock, share = self.clock(task.name)
        share *= self.recipe.options[task.name].rate_scale or 1
        share *= self.stage.rate_scales.get(task.name, 1)
        batches = self.current_batches = self.batches(task, rows, epoch)
        runtime.seed(self.settings.seed, clock, self.workers.rank)
        for batch in batches:
            self.call("on_batch", task, batch)
        hooked = changes_gradients(self.callbacks)
        hook = partial(self._before_update, task) if hooked else None
        try:
            return self.learner.update(task, batches, clock, share, hook)
        except NotFiniteError as error:
            raise NotFiniteError(
                f"{error} at step {self.step + 1}, in task {task.name!r}, on the rows at "
                f"{self.stage.feeds[task.name].locate(rows)}. The update was not made. Check "
                "those rows, or lower the learning rate."
            ) from None

    def _before_update(self, task: Task, gradients: dict[str, Tensor]) -> None:
        with self.lone.named_as_alone(task, gradients) as seen:
            self.call("before_update", task, seen)

    def clock(self, task: str) -> tuple[int, float]:
        """The number that seeds the next update, and its share of the peak rate.

        With private layers each task counts its own updates, as it would alone. So a task with a
        whole private encoder trains exactly as its lone model does.
        """
        plan, first = self.stage.plan, self.recipe.first_step(self.stage)
        own, length, warmup = self.step - first + 1, plan.steps, self.settings.warmup
        if self.model.private:
            own, length = self._done[task] + 1, plan.quotas[task]
            first = self.recipe.updates_until(first)[task]
        if warmup >= 1:
            # The merged stage is shorter than the one for which the user has counted.
            counted = self.recipe.main.plan if self.stage is self.recipe.merged else plan
            warmup = max(round(warmup * length / (counted.steps or length)), 1)
        return first + own, make_schedule(self.settings.schedule, warmup, length)(own)

    def batches(self, task: Task, rows: np.ndarray, epoch: int) -> list[Batch]:
        """This worker's share of some of the stage's rows, with their teachers' labels."""
        stage = self.stage
        answers = self._teachers.ask()
        done = self.step - self.recipe.first_step(stage)
        size = stage.plan.update_rows[task.name] // self.settings.accumulate
        return stage.feeds[task.name].batches(
            rows[self.workers.rank :: self.workers.count],
            limit=-(-size // self.workers.count),
            seed=self.settings.seed,
            epoch=epoch,
            answers=answers[task.name],
            progress=min(done / max(stage.plan.steps - 1, 1), 1),
        )

    def dry_run(self) -> None:
        """Meet, on a row of each task, the mistakes that only a pass of the model shows."""
        prepare_calibration(self)
        for name, feed in self.recipe.main.feeds.items():
            if self.recipe.quotas[name]:
                batches = feed.batches(np.arange(1), limit=1, seed=0, epoch=0)
                self.learner.gradients(self.tasks[name], batches, 1, sparse=True)

    def evaluate(self, split: str = "dev") -> Scores:
        """Metrics by head on "dev" or "test", with the averaged weights if there are any."""
        if split not in ("dev", "test"):
            raise PalmError(f"There is no split {split!r} to evaluate; there are dev and test.")
        with self.averaged():
            self.scored[split] = {
                head: scored
                for task in self.tasks.values()
                if split in task.corpus.held_out
                for head, scored in score_task(self.learner, self.recipe, task, split).items()
            }
        return {head: scored.metrics() for head, scored in self.scored[split].items()}

    def save(
        self,
        folder: str | Path,
        step: int | None = None,
        *,
        scores: Mapping[str, Scores] | None = None,
        unfinished: bool = False,
    ) -> None:
        """Write the model as it is, with any averaged weights. `scores` go into its card."""
        codecs = {name: task.codec for name, task in self.tasks.items()}
        provenance = record(self.provenance, self.tasks, scores or {}).model_dump()
        notes = {"step": self.step if step is None else step, "provenance": provenance}
        with self.averaged():
            save_model(
                Path(folder),
                self.model,
                codecs,
                **notes,
                **{"unfinished": True} if unfinished else {},
            )

    def program(self, task: str, mode: Mode) -> Program:
        if task not in self.tasks:
            raise PalmError(f"There is no task {task!r}. {suggest(task, self.tasks, noun='tasks')}")
        return self.learner.program(self.tasks[task], mode)

    @property
    def average(self) -> Average | None:
        return self.learner.average

    def averaged(self) -> AbstractContextManager[None]:
        return self.average.apply() if self.average else nullcontext()

    def call(self, moment: str, *args: Any) -> None:
        for callback in self.callbacks:
            getattr(callback, moment)(self, *args)

    def get_extra_state(self) -> Tree:
        keys = ("step", "stopping", "seconds", "tokens", "notes", "skipped")
        state = {key: getattr(self, key) for key in keys}
        goes_on = self.recipe.stage_at(self.step) is self.stage
        answers = self._teachers.unrepeatable() if goes_on else {}
        return state | {"soft_labels": answers, "lone_models": self.lone.get_extra_state()}

    def set_extra_state(self, state: Tree) -> None:
        state = dict(state)
        answers = state.pop("soft_labels", {})
        if lone := state.pop("lone_models", None):
            self.lone.set_extra_state(lone)
        vars(self).update(state)
        self.learner.follow_model()
        self._seek(answers)

    def _seek(self, answers: StageAnswers) -> None:
        """Enter the stage of the next update. `answers` are its teachers', from a checkpoint."""
        self.stage: Stage = self.recipe.stage_at(self.step)
        self._done = self.stage.plan.updates_until(self.step - self.recipe.first_step(self.stage))
        self._teachers = StageTeachers(self, self.of, answers)


class Trainer(MultiHeadTrainer):
    """Trains one task, with one head or several."""

    def __init__(self, backbone: Backbone, task: Task, **settings: Any) -> None:
        super().__init__(backbone, [task], **settings)

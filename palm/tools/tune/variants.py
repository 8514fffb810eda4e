"""The job with a trial's values in it, ready to train."""

import gc
import math
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from palm.config.paths import plugin_files
from palm.config.schema import Job
from palm.datasets.split import content_of
from palm.errors import PalmError, about
from palm.job.data import read_data
from palm.job.filling import filled_job
from palm.job.reading import read_job
from palm.job.running import prepare
from palm.migrations.runs import Identity
from palm.tools.experiments import callbacks_of, keys_set
from palm.tools.tune.judging import Rule
from palm.tools.tune.ranges import Range, as_overrides, corners, standing_value, value_at
from palm.tools.tune.space import usual_space
from palm.training import small_jobs
from palm.training.callbacks.callback import Callback, Training
from palm.training.defaults import CHOSEN
from palm.training.run.fitting import Fit
from palm.training.run.identity import identify

_MANY_PARAMETERS = 1_000_000


class Variant(NamedTuple):
    fit: Fit
    overrides: list[str]
    """What makes this of the job as it stands."""
    job: dict[str, Any]
    """With its defaults written out, and its `test` and `export`, which `fit` lacks."""


class Variants:
    """With no `ranges`, they are chosen. `standing` has the job's own value for each.

    A study that has `began` keeps its held-out rows, and any default that palm has changed since.
    """

    def __init__(
        self, job: Job, ranges: Mapping[str, Range], began: Identity | None = None
    ) -> None:
        self.job, self._began, self._parameters = job, began, 0
        fit = self._prepare(job)
        self._old_defaults = _old_defaults(job, fit.trainer, began) if began else {}
        self._held = self._old_defaults | _unweighted_metrics(fit, ranges)
        if fit.settings.patience and not job.trainer.patience:
            # Only some trials would get it by default, and pruning does its work.
            self._held["trainer.patience"] = None
        if self._held:
            fit = self._prepare(job := read_job(job, as_overrides(self._held)))
        trainer = fit.trainer
        if not trainer.recipe.steps:
            raise PalmError(
                "This job makes no updates, so nothing is trained, or tuned. Write "
                "`trainer.epochs` into it, and remove any `trainer.steps: 0`."
            )
        trainer.dry_run()
        self.rule, self.evaluations = Rule.of(fit), _evaluations(trainer)
        self.identity = self._identify(trainer, ranges)
        self.ranges, filled = dict(ranges), filled_job(job, trainer)
        self.standing = {key: standing_value(job, filled, key, ranges[key]) for key in ranges}
        if not ranges:
            self.ranges, self.standing = usual_space(job, trainer)
        self._linked = _linked_defaults(job, trainer, self.ranges)

    def check(self, ranges: Mapping[str, Range]) -> None:
        """Meet the mistakes that only a model shows, at each end and choice."""
        for key, span in ranges.items():
            for value in corners(span):
                with about(*as_overrides({key: value})):
                    self.make({key: value}, Path(self.job.output))

    def make(
        self, values: Mapping[str, Any], output: Path, callbacks: Sequence[Callback] = ()
    ) -> Variant:
        """With no values, the job as it stands."""
        held = self._held | (self._linked if values else {})
        overrides = as_overrides({**values, **{k: v for k, v in held.items() if k not in values}})
        job = read_job(self.job, overrides).model_copy(update={"output": str(output)})
        fit = self._prepare(job, callbacks)
        if Rule.of(fit) != self.rule:
            raise PalmError(
                "this changes the dev rows or the metrics, and all trials must be judged alike. "
                "Give the key one value or, if `dev` is a share, name a file."
            )
        trainer = fit.trainer
        # More looks at dev would give a long trial more chances of a lucky score.
        is_free = not (job.trainer.eval_every or job.trainer.patience)
        if is_free and 0 < self.evaluations != _evaluations(trainer):
            every = math.ceil(trainer.recipe.main.plan.steps / self.evaluations)
            trainer.settings.eval_every = every
            overrides.append(f"trainer.eval_every={every}")
        return Variant(fit, overrides, filled_job(job, trainer))

    def _prepare(self, job: Job, callbacks: Sequence[Callback] = ()) -> Fit:
        if self._parameters > _MANY_PARAMETERS:
            # The last trainer refers to itself, and would keep its weights for a while.
            gc.collect()
        tasks = {name: task.model_copy(update={"test": None}) for name, task in job.tasks.items()}
        job = job.model_copy(update={"tasks": tasks, "export": None})
        rules = self._began and {"rules": self._began["rules"]}
        fit = prepare(job, callbacks, read_data(job, rules))
        self._parameters = sum(int(p.size) for p in fit.trainer.model.parameters())
        return fit

    def _identify(self, trainer: Training, ranges: Mapping[str, Range]) -> Identity:
        """That of the job's run, with its code, its callbacks and the files among the choices."""
        plugins = [name for _, name in plugin_files(self.job.model_dump())]
        named = [choice for span in ranges.values() for choice in corners(span)]
        files = [name for name in named if isinstance(name, str) and os.path.isfile(name)]  # noqa: PTH113
        chosen = {name: {"content": content_of(name)} for name in files}
        return identify(trainer, self._began) | {
            "callbacks": callbacks_of(self.job),
            "plug-ins": {Path(name).name: {"content": content_of(name)} for name in plugins},
            **({"choices": chosen} if chosen else {}),
        }


def _unweighted_metrics(fit: Fit, ranges: Mapping[str, Range]) -> dict[str, Any]:
    """A head whose `class_weights` vary is judged by macro F1, which does not vary with them."""
    paths = [key.split(".") for key in ranges]
    varied = {path[3] for path in paths if path[4:5] == ["class_weights"]}
    varied -= {name.partition(".")[0] for name in fit.settings.best_metric or () if "." in name}
    rules = [task.corpus.rules for task in fit.trainer.tasks.values() if not task.is_carried]
    if not (varied and rules[0].sees_rare_labels):
        return {}
    metrics = [f"{head}.{'f1' if head in varied else own}" for head, own in fit.selection.metrics]
    return {"trainer.best_metric": metrics}


def _linked_defaults(job: Job, trainer: Training, searched: Collection[str]) -> dict[str, Any]:
    """Those that a searched key would undo once it is set, and so move the centre of its range."""
    settings, linked = trainer.settings, dict[str, Any]()
    if any(key.endswith(("learning_rate", "layer_decay")) for key in searched):
        for name, task in job.tasks.items():
            if (scale := trainer.recipe.options[name].rate_scale) != task.rate_scale:
                linked[f"tasks.{name}.rate_scale"] = scale
        if settings.layer_decay != job.trainer.layer_decay:
            rates = "layer_decay", "learning_rate", "head_learning_rate"
            linked |= {f"trainer.{key}": getattr(settings, key) for key in rates}
    of_optimizer = {key for key in searched if key.startswith("trainer.optimizer.")}
    keeps_type = of_optimizer and "trainer.optimizer.type" not in of_optimizer
    if keeps_type and settings.optimizer == small_jobs.OPTIMIZER:
        chosen = small_jobs.OPTIMIZER.given()
        linked |= {f"trainer.optimizer.{key}": value for key, value in chosen.items()}
    return linked


def _old_defaults(job: Job, trainer: Training, began: Identity) -> dict[str, Any]:
    """Only those that differ from today's, so that the others still follow a trial's values."""
    keys = {f"trainer.{key}" for key in CHOSEN if key in began["trainer"]} - set(keys_set(job))
    today = {"trainer": trainer.settings.model_dump()}
    return {k: value_at(began, k) for k in sorted(keys) if value_at(began, k) != value_at(today, k)}


def _evaluations(trainer: Training) -> int:
    """In the main stage."""
    plan, every = trainer.recipe.main.plan, trainer.settings.eval_every
    return math.ceil(plan.steps / every) if every else len(plan.round_ends - {0})

"""The job with a trial's values in it, ready to train on data that was encoded once."""

import copy
import gc
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from palm.config.paths import plugin_files
from palm.config.schema import Job
from palm.datasets.corpus import Corpus
from palm.datasets.split import content_of
from palm.errors import PalmError, about
from palm.job.data import read_data
from palm.job.filling import filled_job
from palm.job.reading import read_job
from palm.job.running import prepare
from palm.migrations.runs import Identity
from palm.tools.tune.judging import rule_of
from palm.tools.tune.ranges import Range, spell, standing_value
from palm.tools.tune.space import usual_space
from palm.training.callbacks.callback import Callback, Training
from palm.training.run.fitting import Fit
from palm.training.run.identity import identify

_MANY_PARAMETERS = 1_000_000
_OF_A_TASK = dict.fromkeys(
    ("mix_ratio", "batch_size", "epochs", "rate_scale", "private_layers"), True
)
_NOT_OF_THE_DATA: Any = {
    **dict.fromkeys(("trainer", "output", "export"), True),
    "backbone": {"dropout", "pooling"},
    "tasks": {"__all__": _OF_A_TASK | {"heads": {"__all__": {"weight", "dropout"}}}},
}


class Variant(NamedTuple):
    fit: Fit
    overrides: list[str]
    """What makes this of the job as it stands."""
    job: dict[str, Any]
    """With its defaults written out, and its `test` and `export`, which `fit` lacks."""


class Variants:
    """With no `ranges`, they are chosen. `standing` has the job's own value for each."""

    def __init__(self, job: Job, ranges: Mapping[str, Range]) -> None:
        if job.trainer.steps == 0:
            raise PalmError(
                "With `trainer.steps: 0` nothing is trained, or tuned. Remove that key."
            )
        self.job, self._parameters = job, 0
        self._read: list[tuple[Any, dict[str, Corpus]]] = []
        fit = self._prepare(job, ())
        fit.trainer.dry_run()
        trainer = fit.trainer
        self.rule = rule_of(fit)
        self.evaluations = _evaluations(trainer)
        self.ranges, filled = dict(ranges), filled_job(job, trainer)
        self.standing = {key: standing_value(job, filled, key, ranges[key]) for key in ranges}
        if not ranges:
            self.ranges, self.standing = usual_space(job, trainer)
        # A rate that is set would undo the scale that palm chose, and so move the range's centre.
        self._held = {
            f"tasks.{name}.rate_scale": scale
            for name, task in job.tasks.items()
            if (scale := trainer.recipe.options[name].rate_scale) != task.rate_scale
            and any(key.endswith("learning_rate") for key in self.ranges)
        }

    def identity(self, began: Identity | None) -> Identity:
        """That of the job's run, with its code, its callbacks and the files among the choices."""
        job = self.job.model_dump()
        callbacks = [c | {"type": Path(c["type"]).name} for c in job["trainer"]["callbacks"]]
        code = {Path(name).name: {"content": content_of(name)} for _, name in plugin_files(job)}
        found = identify(self._prepare(self.job, ()).trainer, began)
        found |= {"callbacks": callbacks, "plug-ins": code}
        named = [choice for span in self.ranges.values() for choice in span.corners]
        files = [name for name in named if isinstance(name, str) and os.path.isfile(name)]  # noqa: PTH113
        chosen = {name: {"content": content_of(Path(name))} for name in files}
        return found | ({"choices": chosen} if chosen else {})

    def check(self, ranges: Mapping[str, Range]) -> None:
        """Meet the mistakes that only a model shows, at each end and choice."""
        for key, span in ranges.items():
            for value in span.corners:
                with about(f"{key}={spell(value)}"):
                    self.make({key: value}, Path(self.job.output))

    def make(
        self, values: Mapping[str, Any], output: Path, callbacks: Sequence[Callback] = ()
    ) -> Variant:
        """With no values, the job as it stands."""
        changes = {**values, **{k: v for k, v in self._held.items() if values and k not in values}}
        overrides = [f"{key}={spell(value)}" for key, value in changes.items()]
        job = read_job(self.job, overrides).model_copy(update={"output": str(output)})
        fit = self._prepare(job, callbacks)
        if rule_of(fit) != self.rule:
            raise PalmError(
                "this changes the dev rows or the metrics, and all trials must be judged alike. "
                "Give the key one value or, if `dev` is a share, name a file."
            )
        trainer = fit.trainer
        # More looks at dev would give a long trial more chances of a lucky score.
        is_free = not (job.trainer.eval_every or job.trainer.patience)
        if is_free and _evaluations(trainer) != self.evaluations:
            trainer.settings.eval_every = math.ceil(
                trainer.recipe.main.plan.steps / self.evaluations
            )
            overrides.append(f"trainer.eval_every={trainer.settings.eval_every}")
        return Variant(fit, overrides, filled_job(job, trainer))

    def _prepare(self, job: Job, callbacks: Sequence[Callback]) -> Fit:
        if self._parameters > _MANY_PARAMETERS:
            # The last trainer refers to itself, and would keep its weights for a while.
            gc.collect()
        tasks = {name: task.model_copy(update={"test": None}) for name, task in job.tasks.items()}
        job = job.model_copy(update={"tasks": tasks, "export": None})
        fit = prepare(job, callbacks, self._corpora(job))
        self._parameters = sum(int(p.size) for p in fit.trainer.model.parameters())
        return fit

    def _corpora(self, job: Job) -> dict[str, Corpus]:
        """A copy, as a run calibrates its targets. The job's own and the latest other are kept."""
        reading = job.model_dump(exclude=_NOT_OF_THE_DATA)
        corpora = next((read for how, read in self._read if how == reading), None)
        if corpora is None:
            corpora = read_data(job)
            self._read[1:] = [(reading, corpora)]
        unchanging = [
            part
            for corpus in corpora.values()
            for part in (corpus.reader.tokenizer, *corpus.held_out.values(), *corpus.files.values())
        ]
        try:
            return copy.deepcopy(corpora, {id(part): part for part in unchanging})
        except TypeError:  # A plug-in holds something that has no copy, such as an open file.
            return read_data(job)


def _evaluations(trainer: Training) -> int:
    every = trainer.settings.eval_every
    return (
        math.ceil(trainer.recipe.main.plan.steps / every)
        if every
        else len(trainer.recipe.main.plan.round_ends - {0})
    )

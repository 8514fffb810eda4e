"""Running a study's trials until its budget is spent."""

import logging
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import optuna
from optuna.trial import TrialState

from palm.config.loading import dump_yaml
from palm.config.paths import inputs_replaced
from palm.config.schema import Job
from palm.config.section import dotted
from palm.datasets.scoring import Scores
from palm.errors import PalmError, each_once, filtered
from palm.job.reading import read_job
from palm.tools.tune.folder import StudyFolder
from palm.tools.tune.judging import resample
from palm.tools.tune.ranges import Range, spell
from palm.tools.tune.study import Study
from palm.tools.tune.summary import best_of
from palm.tools.tune.variants import Variant, Variants
from palm.training.callbacks.callback import Callback, Training
from palm.training.run.checkpoints import is_news
from palm.training.run.selection import Selection
from palm.training.run.signals import Interrupted, deferring_signals

log = logging.getLogger(__name__)

Watcher = Callable[[], AbstractContextManager[Callback]]

_MOST_FAILURES = 5
"""In a row."""
_METHODS = ("calibration", "distillation", "head_start", "pcgrad", "straying")


def search(
    job: Job,
    ranges: Mapping[str, Range],
    *,
    trials: int | None = None,
    minutes: float | None = None,
    overwrite: bool = False,
    watcher: Watcher | None = None,
) -> dict[str, Any]:
    """Go on with the study in `<output>/tune`, and give its `trials.json`.

    Args:
        trials: How many the study should have, with those of earlier sittings and other processes.
        minutes: After how long this call begins no more.
        watcher: Makes a callback for one trial, such as a progress bar.
    """
    deadline = time.monotonic() + 60 * minutes if minutes else math.inf
    folder = StudyFolder(job.output)
    _check(job, ranges, folder)
    with _quietly():
        variants = Variants(job, ranges)
        variants.check(ranges)
        study = Study(folder, variants, overwrite=overwrite)
        log.info("\n  ".join(["Searching:", *(f"{k}={s}" for k, s in variants.ranges.items())]))
        _warn_of_unjudged(job, variants.rule)
        if trials and (ended := sum(one.state.is_finished() for one in study.trials())) >= trials:
            log.info(f"The study has {ended} trials already. For more, raise --trials above that.")
        failures = 0
        while failures < _MOST_FAILURES:
            with deferring_signals() as signals:
                if not (taken := study.take(trials)):
                    break
                with ExitStack() as held:
                    held.callback(taken[1].release)
                    callbacks = [held.enter_context(watcher())] if watcher else []
                    state = _try(study, taken[0], callbacks)
                if signals:
                    raise Interrupted("stopped between two trials.", signals[0])
            failures = failures + 1 if state == TrialState.FAIL else 0
            if time.monotonic() >= deadline:
                break
        else:
            log.warning(f"Stopping, as {failures} trials in a row have failed.")
        return study.summary()


def _check(job: Job, ranges: Mapping[str, Range], folder: StudyFolder) -> None:
    if int(os.environ.get("PADDLE_TRAINERS_NUM", "1")) > 1:
        raise PalmError("A trial runs in one process. Start `palm tune` several times instead.")
    folder.check_free()
    changes = [[f"{key}={spell(value)}"] for key, span in ranges.items() for value in span.corners]
    jobs = [read_job(job, change).model_dump() for change in [[], *changes]]
    for at in [at for one in jobs for at in inputs_replaced(one, folder.path)]:
        raise PalmError(
            f"{dotted(at)} lies in {folder.path}, where tuning would replace it. Copy it elsewhere "
            "and name the copy, or choose another `output`."
        )
    for name in [name for name, task in job.tasks.items() if task.dev and task.dev == task.test]:
        log.warning(f"Task {name!r} has its test rows as `dev`, so tuning will flatter test.")


def _warn_of_unjudged(job: Job, rule: Sequence[Mapping[str, Any]]) -> None:
    heads = [head for task in job.tasks.values() if not task.auxiliary for head in task.heads]
    unjudged = [head for head in heads if head not in {part["head"] for part in rule}]
    if unjudged and not job.trainer.best_metric:
        log.warning(
            f"Trials are not judged on {', '.join(unjudged)}, for want of dev labels, so the best "
            "may be worse there. `dev: 0.2` holds out rows of a task."
        )


def _try(study: Study, trial: optuna.Trial, callbacks: list[Callback]) -> TrialState:
    """Train a trial, from its last checkpoint if it has one, and record how it ended."""
    values = trial.user_attrs["values"] if trial.number else {}
    listed = " ".join(f"{key}={spell(value)}" for key, value in values.items())
    log.info(f"Trial {trial.number}: {listed or 'the job as it stands'}")
    pruning, variant, value = _Pruning(study, trial), None, None
    try:
        run = study.folder.run(trial.number)
        variant = study.variants.make(values, run.path, [*callbacks, pruning])
        pruning.selection = variant.fit.selection
        state, value = TrialState.COMPLETE, _train(study, trial, variant)
    except optuna.TrialPruned:
        state = TrialState.PRUNED
        log.info(f"Trial {trial.number} is pruned: it is behind most of those that ended.")
    except KeyboardInterrupt:
        study.note(trial, deaths=0)
        raise
    except Exception as error:
        if _is_of_the_machine(error):
            # A full disk says nothing of the trial, which stays for the next sitting.
            study.note(trial, deaths=0)
            raise
        state, reason = TrialState.FAIL, str(error) if isinstance(error, PalmError) else repr(error)
        study.note(trial, error=reason)
        log.warning(f"Trial {trial.number} failed: {reason}")
    if variant and state != TrialState.COMPLETE:
        trainer = variant.fit.trainer
        study.note(trial, overrides=variant.overrides, steps=trainer.step, seconds=trainer.seconds)
    study.end(trial, state, value)
    return state


def _is_of_the_machine(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, OSError) or _is_of_the_machine(error.__cause__))


def _train(study: Study, trial: optuna.Trial, variant: Variant) -> float:
    fit = variant.fit
    fit.job = lambda: dump_yaml(variant.job)
    results = fit.run(resume=True, overwrite=False)
    value = fit.selection.value(results["dev"])
    if not math.isfinite(value):
        raise PalmError("Its score on dev is not finite.")
    best = best_of(study.trials())
    if not trial.number or not best or value >= best.values[0]:
        # Relative, so that the job trains beside itself and replaces no run.
        job = dump_yaml(variant.job | {"output": "run"})
        study.note(trial, job=job, resamples=resample(fit, study.variants.rule))
    facts = {"dev": results["dev"], "steps": results["steps"], "seconds": results["train_seconds"]}
    study.note(trial, overrides=variant.overrides, **facts)
    return value


class _Pruning(Callback):
    """Trials meet at equal shares of their runs, where their schedules are equally far on."""

    selection: Selection

    def __init__(self, study: Study, trial: optuna.Trial) -> None:
        self.study, self.trial = study, trial

    def after_evaluation(self, trainer: Training, scores: Scores) -> None:
        stages, steps = self.study.variants.evaluations, trainer.recipe.steps
        # The end of an epoch falls short of its share by under one update of each task.
        slack = 0 if trainer.settings.eval_every else len(trainer.tasks) * stages - 1
        stage = min((trainer.step * stages + slack) // steps, stages)
        best = self.selection.best
        is_poor = stage and best is not None and self.study.is_poor(self.trial, stage, best)
        if is_poor and not trainer.stopping:
            raise optuna.TrialPruned


@contextmanager
def _quietly() -> Iterator[None]:
    """Every trial reads the same files, and would say the same of them."""
    with ExitStack() as held:
        for name in (
            "model.transfer",
            "training.loop",
            *(f"training.methods.{m}" for m in _METHODS),
        ):
            held.enter_context(filtered(f"palm.{name}", each_once()))
        held.enter_context(filtered("palm.training.run.checkpoints", is_news))
        held.callback(optuna.logging.set_verbosity, optuna.logging.get_verbosity())
        optuna.logging.set_verbosity(logging.ERROR)
        yield

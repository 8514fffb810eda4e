"""Running a study's trials until its budget is spent."""

import logging
import math
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack

import optuna
from optuna.trial import TrialState

from palm.config.loading import dump_yaml
from palm.config.paths import inputs_replaced
from palm.config.schema import Job
from palm.config.section import dotted
from palm.datasets.scoring import Scores
from palm.errors import PalmError
from palm.job.reading import read_job
from palm.migrations.runs import Identity
from palm.tools.experiments import (
    failure_to_write,
    has_lost_keys,
    refuse_workers,
    without_repeated_messages,
)
from palm.tools.report.records import StudySummary
from palm.tools.tune.folder import StudyFolder
from palm.tools.tune.judging import Rule, best_of
from palm.tools.tune.ranges import Range, as_overrides, corners
from palm.tools.tune.study import Study
from palm.tools.tune.variants import Variant, Variants
from palm.training.callbacks.callback import Callback, Training
from palm.training.run.selection import Selection
from palm.training.run.signals import Interrupted, deferring_signals

log = logging.getLogger(__name__)

Watcher = Callable[[], AbstractContextManager[Callback]]

_MOST_FAILURES = 5
"""In a row."""
_GO_ON = "The same command goes on from here, unless it has --overwrite."


def search(
    job: Job,
    ranges: Mapping[str, Range],
    *,
    trials: int | None = None,
    minutes: float | None = None,
    overwrite: bool = False,
    watcher: Watcher | None = None,
) -> StudySummary:
    """Go on with the study in `<output>/tune`, and give its `trials.json`.

    Args:
        trials: How many the study should have, with those of earlier sittings and other processes.
        minutes: After how long this call begins no more.
        watcher: Makes a callback for one trial, such as a progress bar.
    """
    deadline = time.monotonic() + 60 * minutes if minutes else math.inf
    folder = StudyFolder(job.output)
    _check(job, ranges, folder)
    with ExitStack() as held:
        held.enter_context(without_repeated_messages())
        held.callback(optuna.logging.set_verbosity, optuna.logging.get_verbosity())
        optuna.logging.set_verbosity(logging.ERROR)
        variants = Variants(job, ranges, None if overwrite else _began_with(job, folder))
        variants.check(ranges)
        study = Study(folder, variants, overwrite=overwrite)
        log.info("\n  ".join(["Searching:", *map("=".join, study.terms.ranges.items())]))
        _warn_of_unjudged(job, variants.rule)
        if trials and (ended := sum(one.state.is_finished() for one in study.trials())) >= trials:
            log.info(f"The study has {ended} trials already. For more, raise --trials above that.")
        failures = 0
        while failures < _MOST_FAILURES:
            with deferring_signals() as signals:
                if not (taken := study.take(trials)):
                    break
                with ExitStack() as running:
                    running.callback(taken[1].release)
                    callbacks = [running.enter_context(watcher())] if watcher else []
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
    refuse_workers("Start `palm tune` several times instead.")
    folder.check_free()
    changes = [as_overrides({key: value}) for key in ranges for value in corners(ranges[key])]
    jobs = [read_job(job, change).model_dump() for change in [[], *changes]]
    for at in [at for one in jobs for at in inputs_replaced(one, folder.path)]:
        raise PalmError(
            f"{dotted(at)} lies in {folder.path}, where tuning would replace it. Copy it elsewhere "
            "and name the copy, or choose another `output`."
        )
    for name in [name for name, task in job.tasks.items() if task.dev and task.dev == task.test]:
        log.warning(f"Task {name!r} has its test rows as `dev`, so tuning will flatter test.")


def _began_with(job: Job, folder: StudyFolder) -> Identity | None:
    terms = folder.read_terms() if folder.terms.exists() else None
    return terms.identity if terms and not has_lost_keys(job, terms.keys_set) else None


def _warn_of_unjudged(job: Job, rule: Rule) -> None:
    heads = [head for task in job.tasks.values() if not task.auxiliary for head in task.heads]
    unjudged = [head for head in heads if head not in {part.head for part in rule.parts}]
    if unjudged and not job.trainer.best_metric:
        log.warning(
            f"Trials are not judged on {', '.join(unjudged)}, for want of dev labels, so the best "
            "may be worse there. `dev: 0.2` holds out rows of a task."
        )


def _try(study: Study, trial: optuna.Trial, callbacks: list[Callback]) -> TrialState:
    """Train a trial, from its last checkpoint if it has one, and record how it ended."""
    values = trial.user_attrs["values"] if trial.number else {}
    log.info(f"Trial {trial.number}: {' '.join(as_overrides(values)) or 'the job as it stands'}")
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
        if failure := failure_to_write(error, _GO_ON):
            # A full disk says nothing of the trial, which stays for the next sitting.
            study.note(trial, deaths=0)
            raise failure from error
        state, reason = TrialState.FAIL, str(error) if isinstance(error, PalmError) else repr(error)
        study.note(trial, error=reason)
        log.warning(f"Trial {trial.number} failed: {reason}")
    if variant and state != TrialState.COMPLETE:
        trainer = variant.fit.trainer
        study.note(trial, overrides=variant.overrides, steps=trainer.step, seconds=trainer.seconds)
    study.end(trial, state, value)
    return state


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
        study.note(trial, job=job, resamples=study.variants.rule.resample(fit))
    facts = {"dev": results["dev"], "steps": results["steps"], "seconds": results["train_seconds"]}
    study.note(trial, overrides=variant.overrides, **facts)
    return value


class _Pruning(Callback):
    """Trials meet at equal shares of the main stage, where their schedules are equally far on."""

    selection: Selection

    def __init__(self, study: Study, trial: optuna.Trial) -> None:
        self.study, self.trial = study, trial

    def after_evaluation(self, trainer: Training, scores: Scores) -> None:
        main, best = trainer.recipe.main, self.selection.best
        done = trainer.step - trainer.recipe.first_step(main)
        count = self.study.variants.evaluations
        if trainer.stage is not main or not done or best is None:
            return
        # The end of an epoch falls short of its share by under one update of each task.
        slack = 0 if trainer.settings.eval_every else len(trainer.tasks) * count - 1
        number = min((done * count + slack) // main.plan.steps, count)
        if number and self.study.should_prune(self.trial, number, best) and not trainer.stopping:
            raise optuna.TrialPruned

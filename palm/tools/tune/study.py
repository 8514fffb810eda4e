"""The trials of one job over one space, which any number of processes take in turn.

A trial is held by a file lock, which dies with its process. Optuna's journal is the study's record.
"""

import logging
import os
import shlex
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import optuna
from filelock import FileLock
from optuna.samplers import RandomSampler, TPESampler
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend
from optuna.trial import FrozenTrial, TrialState, create_trial

from palm.errors import PalmError
from palm.files.checksums import DamagedError, damaged
from palm.files.folders import write_json
from palm.tools.experiments import keys_set
from palm.tools.report import write_report
from palm.tools.report.records import StudySummary
from palm.tools.tune.folder import ANEW, StudyFolder, Terms
from palm.tools.tune.judging import best_of, summarise
from palm.tools.tune.ranges import parameter_of, spell_range, value_of
from palm.tools.tune.variants import Variants
from palm.training.run.identity import list_changes

log = logging.getLogger(__name__)

_MOST_DEATHS = 3
_BEFORE_TPE, _BEFORE_PRUNING = 5, 3
"""How many trials must have ended."""
_TPE_DRAWS, _RANDOM_DRAWS = 5, 2000
"""In search of values that no trial has had."""


class Study:
    """Optuna's journal is the record. All else in the folder follows from it and the trials."""

    def __init__(self, folder: StudyFolder, variants: Variants, *, overwrite: bool) -> None:
        self.folder, self.variants = folder, variants
        ranges = {key: spell_range(span) for key, span in variants.ranges.items()}
        self.terms = Terms(
            id=uuid.uuid4().hex,
            ranges=ranges,
            identity=variants.identity,
            keys_set=keys_set(variants.job),
        )
        with folder.locked():
            folder.check_free()
            folder.tidy()
            if folder.terms.exists() and not overwrite:
                self.terms = self._check(folder.read_terms())
            else:
                if folder.terms.exists():
                    self._clear()
                write_json(folder.terms, self.terms.model_dump())
            self._open()
            self._settle()

    def trials(self) -> list[FrozenTrial]:
        with self._turn():
            return self._study.get_trials(deepcopy=False)

    def take(self, most: int | None) -> tuple[optuna.Trial, FileLock] | None:
        """A trial that a stopped process left, or else a new one; and the lock that holds it."""
        with self._turn():
            for left in [trial for trial in self.trials() if not trial.state.is_finished()]:
                if taken := self._hold(left):
                    return taken
            if most is not None and len(self.trials()) >= most:
                return None
            values = self._propose() if self.trials() else self.variants.standing
            if values is None:
                log.info("Every combination has been tried.")
                return None
            # The job's own values may lie outside the ranges.
            ranges = self.variants.ranges
            params = {k: p for k in ranges if (p := parameter_of(ranges[k], values[k])) is not None}
            new = create_trial(
                state=TrialState.WAITING,
                params=params,
                distributions={key: ranges[key] for key in params},
                user_attrs={"values": values},
            )
            self._study.add_trial(new)
            return self._hold(self.trials()[-1])

    def note(self, trial: optuna.Trial, **facts: Any) -> None:
        with self._turn():
            for key, value in facts.items():
                trial.set_user_attr(key, value)

    def should_prune(self, trial: optuna.Trial, evaluation: int, value: float) -> bool:
        """Whether a trial is below the median of those that ended, when they were as far on."""
        with self._turn():
            if evaluation in self.trials()[trial.number].intermediate_values:
                return False
            trial.report(value, evaluation)
            is_early = evaluation < self.variants.evaluations
            return trial.number > 0 and is_early and trial.should_prune()

    def end(self, trial: optuna.Trial, state: TrialState, value: float | None = None) -> None:
        with self._turn():
            self._study.tell(trial, value, state)
            self._settle()

    def summary(self) -> StudySummary:
        rule, evaluations = self.variants.rule, self.variants.evaluations
        return summarise(self.trials(), self.terms.ranges, rule, evaluations)

    def _propose(self) -> dict[str, Any] | None:
        """Values that no trial has had, as a repeat would score the same; None if there are none.

        They follow from the seed and the trials so far, so stopping a study does not change it.
        """
        tried = [trial.user_attrs["values"] for trial in self.trials()]
        seed = (self.variants.job.trainer.seed * 100_003 + len(tried)) % 2**32
        tpe = TPESampler(n_startup_trials=_BEFORE_TPE, seed=seed, multivariate=False)
        blank = create_trial(state=TrialState.RUNNING)
        for sampler in [tpe] * _TPE_DRAWS + [RandomSampler(seed)] * _RANDOM_DRAWS:
            values = {
                key: value_of(span, sampler.sample_independent(self._study, blank, key, span))
                for key, span in self.variants.ranges.items()
            }
            if values not in tried:
                return values
        return None

    def _hold(self, left: FrozenTrial) -> tuple[optuna.Trial, FileLock] | None:
        if not (lock := self.folder.hold(left.number)):
            return None
        is_new = left.state == TrialState.WAITING
        trial = self._study.ask() if is_new else optuna.Trial(self._study, left._trial_id)
        # A trial that takes all the memory must not end every later sitting too.
        if (deaths := trial.user_attrs.get("deaths", 0)) >= _MOST_DEATHS:
            self.note(trial, error=f"Its process died {deaths} times, perhaps for want of memory.")
            self.end(trial, TrialState.FAIL)
            lock.release()
            return None
        self.note(trial, deaths=deaths + 1)
        self._settle()
        return trial, lock

    def _settle(self) -> None:
        """Bring the folder up to the journal, wherever a process may have been killed."""
        trials, folder = self.trials(), self.folder
        if best := best_of(trials):
            folder.publish(best.number, best.user_attrs["job"], _jobs(trials))
        for trial in trials:
            if trial.state.is_finished():
                folder.drop_weights(trial.number)
        write_json(folder.summary, self.summary())
        write_report(folder.path)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self.folder.locked():
            if self.folder.read_terms().id != self.terms.id:
                raise PalmError(f"Another process has begun a new study in {self.folder.path}.")
            self._drop_torn_line()
            yield

    def _check(self, saved: Terms) -> Terms:
        if changes := list_changes(saved.identity, self.terms.identity):
            raise PalmError(
                f"The study in {self.folder.path} cannot go on, as the job has changed:\n"
                f"{changes}\nUndo the change, or {ANEW}"
            )
        if saved.ranges != self.terms.ranges:
            listed = shlex.join(f"{key}={span}" for key, span in saved.ranges.items())
            raise PalmError(
                f"The study in {self.folder.path} has other ranges:\n  {listed}\n"
                f"Give those, or {ANEW}"
            )
        return saved

    def _open(self) -> None:
        self._drop_torn_line()
        warmup = -(-self.variants.evaluations // 3)
        # Optuna's own lock is a file that a killed process leaves, and others then wait for.
        lock: Any = FileLock(self.folder.path / ".journal.lock")
        try:
            self._study = optuna.create_study(
                storage=JournalStorage(JournalFileBackend(str(self.folder.journal), lock)),
                study_name="palm",
                direction="maximize",
                sampler=RandomSampler(),  # Not asked: `_propose` seeds its own.
                pruner=optuna.pruners.MedianPruner(_BEFORE_PRUNING, n_warmup_steps=warmup),
                load_if_exists=True,
            )
        except (LookupError, TypeError, ValueError, AssertionError) as error:
            why = f"it cannot be read ({error!r})"
            raise damaged(self.folder.journal, why, f"Copy it again, or {ANEW}") from error

    def _drop_torn_line(self) -> None:
        """A kill or a full disk may cut the last line short, and the next would be joined to it."""
        with suppress(FileNotFoundError), self.folder.journal.open("rb+") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
            if file.read(1) not in (b"", b"\n"):
                file.seek(0)
                file.truncate(file.read().rfind(b"\n") + 1)

    def _clear(self) -> None:
        with suppress(DamagedError):
            self.folder.read_terms()  # A later palm's study is refused.
        written = []
        with suppress(DamagedError):
            self._open()
            written = _jobs(self._study.trials)
        self.folder.clear()
        self.folder.remove_job(written)


def _jobs(trials: list[FrozenTrial]) -> list[str]:
    return [trial.user_attrs["job"] for trial in trials if "job" in trial.user_attrs]

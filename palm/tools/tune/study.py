"""The trials of one job over one space, which any number of processes take in turn."""

import logging
import os
import shlex
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import optuna
from filelock import FileLock
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend
from optuna.trial import FrozenTrial, TrialState

from palm.errors import PalmError
from palm.files.checksums import DamagedError, damaged, read_sealed
from palm.files.folders import write_json
from palm.tools.report import write_report
from palm.tools.tune.folder import StudyFolder
from palm.tools.tune.proposing import distributions, parameters, propose
from palm.tools.tune.summary import best_of, summarise
from palm.tools.tune.variants import Variants
from palm.training.run.identity import list_changes

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
_NAME = "palm"
_ANEW = "start anew with --overwrite or another `output`."
_MOST_DEATHS = 3
_JUDGES = 3
"""How many trials must have ended before any is pruned."""


class Study:
    """Optuna's journal is the record. All else in the folder follows from it and the trials."""

    def __init__(self, folder: StudyFolder, variants: Variants, *, overwrite: bool) -> None:
        self.folder, self.variants = folder, variants
        self._ranges = {key: str(span) for key, span in variants.ranges.items()}
        with folder.locked():
            folder.check_free()
            folder.tidy()
            if overwrite and folder.terms.exists():
                self._clear()
            self._id = self._begin() if overwrite or not folder.terms.exists() else self._check()
            self._open()
            self._settle()

    def trials(self) -> list[FrozenTrial]:
        with self._turn():
            return self._study.get_trials(deepcopy=False)

    def take(self, most: int | None) -> tuple[optuna.Trial, FileLock] | None:
        """A trial that a stopped process left, or else a new one; and the lock that holds it."""
        with self._turn():
            left = self._study.get_trials(states=[TrialState.RUNNING, TrialState.WAITING])
            for one in left:
                if taken := self._hold(one.number):
                    return taken
            number = len(self._study.trials)
            if most is not None and number >= most:
                return None
            ranges, standing = self.variants.ranges, self.variants.standing
            seed = self.variants.job.trainer.seed
            values = propose(self._study, ranges, seed) if number else standing
            if values is None:
                log.info("Every combination has been tried.")
                return None
            self._study.enqueue_trial(parameters(ranges, values), {"values": values})
            return self._hold(number)

    def note(self, trial: optuna.Trial, **facts: Any) -> None:
        with self._turn():
            for key, value in facts.items():
                trial.set_user_attr(key, value)

    def is_poor(self, trial: optuna.Trial, stage: int, value: float) -> bool:
        """Whether a trial is below the median of those that ended, when they were as far on."""
        with self._turn():
            if stage in self._study.trials[trial.number].intermediate_values:
                return False
            trial.report(value, stage)
            return trial.number > 0 and stage < self.variants.evaluations and trial.should_prune()

    def end(self, trial: optuna.Trial, state: TrialState, value: float | None = None) -> None:
        with self._turn():
            self._study.tell(trial, value, state)
            self._settle()

    def summary(self) -> dict[str, Any]:
        return summarise(self.trials(), self._ranges, self.variants.rule, self.variants.evaluations)

    def _hold(self, number: int) -> tuple[optuna.Trial, FileLock] | None:
        if not (lock := self.folder.hold(number)):
            return None
        study_id = self._storage.get_study_id_from_name(_NAME)
        trial_id = self._storage.get_trial_id_from_study_id_trial_number(study_id, number)
        if self._storage.get_trial(trial_id).state == TrialState.WAITING:
            self._storage.set_trial_state_values(trial_id, TrialState.RUNNING)
        trial = optuna.Trial(self._study, trial_id)
        spread, fixed = distributions(self.variants.ranges), trial.user_attrs["values"]
        for key, value in parameters(self.variants.ranges, fixed).items():
            inner = spread[key].to_internal_repr(value)
            self._storage.set_trial_param(trial_id, key, inner, spread[key])
        # A trial that takes all the memory must not end every later sitting too.
        deaths = trial.user_attrs.get("deaths", 0)
        if deaths >= _MOST_DEATHS:
            self.note(trial, error=f"Its process died {deaths} times, perhaps for want of memory.")
            self.end(trial, TrialState.FAIL)
            lock.release()
            return None
        self.note(trial, deaths=deaths + 1)
        self._settle()
        return trial, lock

    def _settle(self) -> None:
        """Bring the folder up to the journal, wherever a process may have been killed."""
        trials, folder = self._study.get_trials(deepcopy=False), self.folder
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
            if self._terms().get("id") != self._id:
                raise PalmError(f"Another process has begun a new study in {self.folder.path}.")
            self._drop_torn_line()
            yield

    def _terms(self) -> dict[str, Any]:
        try:
            return read_sealed(self.folder.terms, version=FORMAT_VERSION)
        except DamagedError as error:
            raise DamagedError(error.fact, f"Copy it again, or {_ANEW}") from error

    def _begin(self) -> str:
        terms = {"format_version": FORMAT_VERSION, "id": uuid.uuid4().hex, "ranges": self._ranges}
        write_json(self.folder.terms, terms | {"identity": self.variants.identity(None)})
        return str(terms["id"])

    def _check(self) -> str:
        terms = self._terms()
        try:
            began, was, name = terms["identity"], dict(terms["ranges"]), terms["id"]
            changes = list_changes(began, self.variants.identity(began))
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            why = f"it is malformed ({error!r})"
            raise damaged(self.folder.terms, why, f"Copy it again, or {_ANEW}") from error
        if changes:
            raise PalmError(
                f"The study in {self.folder.path} cannot go on, as the job has changed:\n"
                f"{changes}\nUndo the change, or {_ANEW}"
            )
        if was != self._ranges:
            raise PalmError(
                f"The study in {self.folder.path} has other ranges:\n  {_listed(was)}\n"
                f"Give those, or {_ANEW}"
            )
        return name

    def _open(self) -> None:
        self._drop_torn_line()
        warmup = -(-self.variants.evaluations // 3)
        pruner = optuna.pruners.MedianPruner(_JUDGES, n_warmup_steps=warmup)
        try:
            self._storage = self._journal()
            self._study = optuna.create_study(
                storage=self._storage,
                study_name=_NAME,
                direction="maximize",
                sampler=optuna.samplers.RandomSampler(),  # Not asked: `propose` has its own.
                pruner=pruner,
                load_if_exists=True,
            )
        except (LookupError, TypeError, ValueError, AssertionError) as error:
            why = f"it cannot be read ({error!r})"
            raise damaged(self.folder.journal, why, f"Copy it again, or {_ANEW}") from error

    def _journal(self) -> JournalStorage:
        # Optuna's own lock is a file that a killed process leaves, and others then wait for.
        lock: Any = FileLock(self.folder.path / ".journal.lock")
        return JournalStorage(JournalFileBackend(str(self.folder.journal), lock))

    def _drop_torn_line(self) -> None:
        """A kill or a full disk may cut the last line short, and the next would be joined to it."""
        with suppress(FileNotFoundError), self.folder.journal.open("rb+") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
            if file.read(1) not in (b"", b"\n"):
                file.seek(0)
                file.truncate(file.read().rfind(b"\n") + 1)

    def _clear(self) -> None:
        with suppress(DamagedError):
            self._terms()  # A later palm's study is refused.
        written = []
        with suppress(DamagedError):
            self._open()
            written = _jobs(self._study.trials)
        self.folder.clear()
        self.folder.remove_job(written)


def _jobs(trials: list[FrozenTrial]) -> list[str]:
    return [trial.user_attrs["job"] for trial in trials if "job" in trial.user_attrs]


def _listed(ranges: Mapping[str, str]) -> str:
    return shlex.join(f"{key}={span}" for key, span in ranges.items())

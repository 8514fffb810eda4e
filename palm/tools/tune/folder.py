"""The files of `<output>/tune`, of which the best job and its model always belong together."""

import logging
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel

from palm.config.paths import RUN_FILES
from palm.errors import PalmError
from palm.files.checksums import DamagedError, damaged, read_versioned
from palm.files.folders import remove, tidy, unwritable, write_text, writing_folder
from palm.migrations.experiments import STUDY_VERSION, upgrade_study
from palm.migrations.runs import Identity
from palm.training.run.folder import RunFolder

log = logging.getLogger(__name__)

_OWN = ("study.json", "journal.jsonl", "trials.json", "report.html", "job.yaml", "model", "trials")
ANEW = "start anew with --overwrite or another `output`."


class Terms(BaseModel):
    """`study.json`: what all sittings of a study must have in common."""

    format_version: int = STUDY_VERSION
    id: str
    ranges: dict[str, str]
    identity: Identity
    keys_set: list[str] = []


class StudyFolder:
    def __init__(self, output: str | Path) -> None:
        self.path = Path(output, "tune")
        self.terms, self.journal, self.summary, self.page, self.job, self.model, self.trials = (
            self.path / name for name in _OWN
        )
        self._lock = FileLock(self.path / ".lock")

    def check_free(self) -> None:
        for place in (self.path.parent, self.path):
            if place.exists() and not place.is_dir():
                raise PalmError(f"{place} is a file. Move it, or choose another `output`.")
        if self.model.is_symlink():
            raise PalmError(
                f"{self.model} is a link, so {self.model.resolve()} would be replaced. "
                "Remove the link, or choose another `output`."
            )
        present = [name for name in _OWN if (self.path / name).exists()]
        if present and not self.terms.exists():
            raise PalmError(
                f"{self.path} holds {present[0]} but no {self.terms.name}, so it may not be a "
                "study's, and tuning would replace it. Move it, or choose another `output`."
            )

    def read_terms(self) -> Terms:
        try:
            return Terms(**upgrade_study(read_versioned(self.terms, version=STUDY_VERSION)))
        except (DamagedError, LookupError, TypeError, ValueError, AttributeError) as error:
            raise damaged(self.terms, "it cannot be read", f"Copy it again, or {ANEW}") from error

    @contextmanager
    def locked(self) -> Iterator[None]:
        """One process at a time, in turn. The system lifts the lock when a process dies."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with self._lock:
                yield
        except OSError as error:
            raise unwritable(self.path, error) from error

    def run(self, number: int) -> RunFolder:
        return RunFolder(self.trials / str(number))

    def hold(self, number: int) -> FileLock | None:
        """The lock of a trial, unless a living process has it."""
        self.run(number).path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.run(number).path / ".held", timeout=0)
        try:
            lock.acquire()
        except Timeout:
            return None
        return lock

    def publish(self, number: int, job: str, earlier: Collection[str]) -> None:
        """Make a trial the kept one. A kill leaves a whole model, and its job or none."""
        run = self.run(number)
        if run.has_model():
            self.remove_job(earlier)
            with writing_folder(self.model) as draft:
                shutil.copytree(run.model, draft, dirs_exist_ok=True)
        if not self.job.exists():
            write_text(self.job, job)

    def remove_job(self, written: Collection[str]) -> None:
        """If it is none of those that palm has `written`, it moves aside."""
        if self.job.exists() and self.job.read_text("utf-8", "replace") not in written:
            names = (self.path / f"job.edited-{number}.yaml" for number in count(1))
            kept = self.job.rename(next(name for name in names if not name.exists()))
            log.warning(f"{self.job} had been edited, and is kept as {kept.name}.")
        self.job.unlink(missing_ok=True)

    def drop_weights(self, number: int) -> None:
        run = self.run(number)
        run.tidy()
        run.remove_checkpoints()
        remove(run.model)

    def tidy(self) -> None:
        tidy(self.path, _OWN)

    def clear(self) -> None:
        """Forget every trial. The model stays until a whole one replaces it."""
        numbers = [int(p.name) for p in self.trials.glob("*") if re.fullmatch("[0-9]+", p.name)]
        for number in numbers:
            if not (lock := self.hold(number)):
                raise PalmError(f"Another process is tuning in {self.path}. Stop it first.")
            lock.release()
        for file in (self.journal, self.summary, self.page):
            file.unlink(missing_ok=True)
        for number in numbers:
            self.drop_weights(number)
            run = self.run(number)
            run.clear()
            for name in (*RUN_FILES, ".held", ".lock"):
                with suppress(OSError):
                    (run.path / name).unlink()
            with suppress(OSError):
                run.path.rmdir()

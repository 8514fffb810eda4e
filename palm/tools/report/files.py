"""Reading the folder of a run, a comparison or a study."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import TypeVar, cast

from pydantic import BaseModel, ValidationError

from palm.errors import PalmError
from palm.files.checksums import damaged, read_versioned
from palm.migrations.details import DETAILS_VERSION, upgrade_details
from palm.targets import Values
from palm.tools.report.records import (
    Comparison,
    Details,
    LogLine,
    Problems,
    Results,
    Scores,
    StudySummary,
)
from palm.tools.report.settings import Setup, read_setup
from palm.training.run.folder import RunFolder

FORMAT_VERSION = 1
"""Of a comparison's and a study's file."""
DETAILS = "details.json"
COMPARISON = "comparison.json"
TRIALS = "trials.json"

RecordT = TypeVar("RecordT", bound=BaseModel)


@dataclass(frozen=True)
class Run:
    """It has no `results` until it has finished."""

    name: str
    folder: Path
    setup: Setup
    log: list[LogLine]
    results: Results | None
    problems: Problems
    details: Details

    @property
    def last_step(self) -> int:
        return max((line.step for line in self.log), default=0)

    def stages(self) -> list[tuple[str, int, int]]:
        """Each stage besides the main one, with the logged steps that it lies between."""
        found, start = [], 0
        for stage, lines in groupby(self.log, key=lambda line: line.stage):
            end = max(line.step for line in lines)
            found += [(stage, start, end)] if stage else []
            start = end
        return found

    def scores(self, split: str) -> Scores:
        """Those of the kept model, or else of the latest evaluation."""
        if split == "baseline":
            return self.results.baseline if self.results else {}
        if self.results:
            return self.results.dev if split == "dev" else self.results.test
        return next((line.dev for line in reversed(self.log) if line.dev and split == "dev"), {})

    def has_rows_of(self, other: "Run", head: str, split: str) -> bool | None:
        """Whether both score a head on the same rows, or None if their files do not tell."""
        ours, theirs = (r.details.row_checksums.get(split, {}).get(head) for r in (self, other))
        if self.setup.annotation(head) != other.setup.annotation(head):
            return False if self.setup.values and other.setup.values else None
        if ours and theirs:
            return ours == theirs
        dev = self.setup.dev_rows(head)
        return True if split == "dev" and dev and dev == other.setup.dev_rows(head) else None

    def lower_is_better(self, head: str, metric: str) -> bool:
        if head in self.details.lower_is_better:
            return metric in self.details.lower_is_better[head]
        return Values().lower_is_better(metric)  # Built-in targets all go by the metric's name.


@dataclass(frozen=True)
class Folder:
    setup: Setup
    run: Run | None = None
    comparison: Comparison | None = None
    study: StudySummary | None = None


def read_folder(path: Path, name: str) -> Folder:
    compare = path if (path / COMPARISON).is_file() else path / "compare"
    has_comparison = (compare / COMPARISON).is_file()
    joint = sorted(compare.glob("joint/seed-*"))
    if RunFolder(path).metrics.is_file():
        run = _read_run(RunFolder(path), name)
        is_its_own = has_comparison and joint and all(_has_job_of(run, one) for one in joint)
        return Folder(run.setup, run, _read_comparison(compare) if is_its_own else None)
    if has_comparison:
        return Folder(_setup_of_first(joint), comparison=_read_comparison(compare))
    if (path / TRIALS).is_file():
        study = cast(StudySummary, read_versioned(path / TRIALS, version=FORMAT_VERSION))
        return Folder(_setup_of_first(sorted(path.glob("trials/*"))), study=study)
    found = f"holds no metrics.jsonl or {COMPARISON}" if path.exists() else "does not exist"
    fix = "Name the folder of a run, of a finished comparison or of a study."
    if (path / "tune" / TRIALS).is_file():
        fix = f"For the page of its trials, name {path / 'tune'}."
    raise PalmError(f"{path} {found}. {fix}")


def short_names(paths: Sequence[Path]) -> list[str]:
    """The paths' last parts if those tell them apart, or else all that follows a shared folder."""
    if len({path.name for path in paths}) == len(paths):
        return [path.name for path in paths]
    shared = os.path.commonpath([path.absolute().parent for path in paths])
    return [path.absolute().relative_to(shared).as_posix() for path in paths]


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn the errors of an unreadable or malformed file into a refusal."""
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        raise damaged(path, f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from error
    except (OSError, LookupError, TypeError, AttributeError, ValueError, ArithmeticError) as error:
        raise damaged(path, f"it is unreadable or malformed ({error!r})") from error


def _read_run(folder: RunFolder, name: str) -> Run:
    with reading(folder.metrics):
        log = [LogLine.model_validate(record) for record in folder.records()]
    results, details = _read(folder.results, Results), Details()
    setup = _setup_of_first([folder.path])
    # Details with no results are those of an earlier end of a run that has been resumed.
    if results and (file := folder.path / DETAILS).is_file():
        with reading(file):
            stored = read_versioned(file, version=DETAILS_VERSION)
            details = Details.model_validate(upgrade_details(stored, folder.began_with() or {}))
    problems = _read(folder.problems, Problems) or Problems()
    return Run(name, folder.path, setup, log, results, problems, details)


def _read(file: Path, record: type[RecordT]) -> RecordT | None:
    with reading(file):
        return record.model_validate(json.loads(file.read_bytes())) if file.is_file() else None


def _read_comparison(folder: Path) -> Comparison:
    return cast(Comparison, read_versioned(folder / COMPARISON, version=FORMAT_VERSION))


def _setup_of_first(folders: Sequence[Path]) -> Setup:
    for folder in folders:
        with reading(folder):
            if (setup := read_setup(RunFolder(folder))).values:
                return setup
    return Setup({})


def _has_job_of(run: Run, joint: Path) -> bool:
    """Whether a comparison's joint run had this run's settings, data and test files."""
    tests = compared = run.details.test_files
    with suppress(OSError, ValueError, KeyError, TypeError):
        compared = json.loads((joint / "compared.json").read_bytes())["besides"]["files"]
    has_tests = all(files in compared for files in tests)
    return has_tests and run.setup.is_compared_by(_setup_of_first([joint]))

"""What a run's or a comparison's folder holds for its report."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from palm.errors import PalmError
from palm.files.checksums import damaged, read_sealed
from palm.training.run.folder import RunFolder

FORMAT_VERSION = 1
DETAILS = "details.json"
COMPARISON = "comparison.json"
TRIALS = "trials.json"

Data = dict[str, Any]


@dataclass(frozen=True)
class Files:
    """Whatever is absent is empty."""

    is_run: bool
    records: list[Data]
    results: Data
    details: Data
    comparison: Data
    study: Data


def read_files(folder: Path) -> Files:
    run = RunFolder(folder)
    is_run = run.metrics.is_file()
    compared = [
        file for file in (folder / COMPARISON, folder / "compare" / COMPARISON) if file.is_file()
    ]
    is_study = not is_run and (folder / TRIALS).is_file()
    if not (is_run or compared or is_study):
        found = f"holds no metrics.jsonl or {COMPARISON}" if folder.exists() else "does not exist"
        fix = "Name the folder of a run, of a finished comparison or of a study."
        if (folder / "tune" / TRIALS).is_file():
            fix = f"For the page of its trials, name {folder / 'tune'}."
        raise PalmError(f"{folder} {found}. {fix}")
    results: Data = {}
    if run.results.is_file():
        with reading(run.results):
            results = dict(json.loads(run.results.read_bytes()))
    # Details with no results are those of an earlier end of a run that has been resumed.
    has_details = bool(results) and (folder / DETAILS).is_file()
    with reading(run.metrics):
        records = run.records()
    return Files(
        is_run,
        records,
        results,
        read_sealed(folder / DETAILS, version=FORMAT_VERSION) if has_details else {},
        read_sealed(compared[0], version=FORMAT_VERSION) if compared else {},
        read_sealed(folder / TRIALS, version=FORMAT_VERSION) if is_study else {},
    )


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn the errors of an unreadable or malformed file into a refusal."""
    try:
        yield
    except (OSError, LookupError, TypeError, AttributeError, ValueError, ArithmeticError) as error:
        raise damaged(path, f"it is unreadable or malformed ({error!r})") from error

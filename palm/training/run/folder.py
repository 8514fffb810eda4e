"""The run folder: who may write it, and its small files. No Paddle."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from palm.errors import PalmError
from palm.files.folders import (
    DamagedError,
    read_sealed,
    remove,
    sync,
    tidy,
    unwritable,
    write_json,
    write_text,
)

FORMAT_VERSION = 1
# In the order of removal: whatever is left of a run still reads as an unfinished one.
_PRODUCTS = (
    *("results.json", "checkpoints", "model", "bundle"),
    *("tensorboard", "report.html", "details.json"),
)
_WRITTEN = (*_PRODUCTS, "job.yaml", "metrics.jsonl", "run.json")
_MOST_CHANGES = 20


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.job = self.path / "job.yaml"
        self.metrics = self.path / "metrics.jsonl"
        self.results = self.path / "results.json"
        self.model = self.path / "model"
        self.checkpoints = self.path / "checkpoints"
        self.identity = self.path / "run.json"

    def check_free(self, *, resume: bool, overwrite: bool) -> None:
        """Refuse to write over a run unasked, or over anything that is not a run at all."""
        if resume and overwrite:
            raise PalmError("A run is either resumed or overwritten. Choose one.")
        if self.path.exists() and not self.path.is_dir():
            raise PalmError(f"The output {self.path} is a file. Name a folder.")
        present = [name for name in _WRITTEN if (self.path / name).exists()]
        if present and not self._is_run():
            raise PalmError(
                f"{self.path} already holds {present[0]}, which no palm run wrote and which a run "
                "would replace. Choose another `output`."
            )
        if present and not (resume or overwrite):
            raise PalmError(
                f"{self.path} already holds a run. Continue it with --resume, replace it with "
                "--overwrite, or choose another `output`."
            )

    @contextmanager
    def claim(self, *, resume: bool, overwrite: bool) -> Iterator[None]:
        """Be the folder's only writer. The system lifts the lock when a process dies."""
        self.check_free(resume=resume, overwrite=overwrite)
        lock = FileLock(self.path / ".lock", timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise PalmError(
                f"Another run is writing {self.path}. Let it end, or choose another `output`."
            ) from None
        except OSError as error:
            raise PalmError(f"{self.path} cannot be written: {error.strerror}.") from error
        try:
            self.check_free(resume=resume, overwrite=overwrite)
            tidy(self.path)
            tidy(self.checkpoints)
            yield
        finally:
            lock.release()

    def begin(self, identity: Mapping[str, Any], job: str | None) -> None:
        """Clear away any earlier run, and note what a resumed one must have in common with this."""
        for name in _PRODUCTS:
            remove(self.path / name)
        write_json(self.identity, {"format_version": FORMAT_VERSION, **identity})
        write_text(self.metrics, "")
        write_text(self.job, job) if job else remove(self.job)

    def finished(self, identity: Mapping[str, Any]) -> dict[str, Any] | None:
        """The results, if this same run has already ended."""
        try:
            results = json.loads(self.results.read_text(encoding="utf-8"))
            saved = read_sealed(self.identity, version=FORMAT_VERSION)
        except (OSError, ValueError, DamagedError):
            return None
        check_same(saved, identity, self.path)
        return results if isinstance(results, dict) else None

    def log(self, record: Mapping[str, Any]) -> None:
        try:
            with self.metrics.open("a", encoding="utf-8") as file:
                file.write(json.dumps(record) + "\n")
        except OSError as error:
            raise unwritable(self.metrics, error) from error

    def sync_log(self) -> None:
        """A checkpoint that outlasts a power cut must find the lines that came before it."""
        with suppress(OSError):
            sync(self.metrics)

    def records(self) -> list[dict[str, Any]]:
        """The lines of `metrics.jsonl`, less any that a kill or a full disk cut short."""
        records = []
        for line in self.metrics.read_bytes().splitlines() if self.metrics.exists() else ():
            with suppress(ValueError):
                records.append(json.loads(line))
        return [record for record in records if isinstance(record, dict) and "step" in record]

    def rewind(self, step: int, identity: Mapping[str, Any]) -> None:
        """Forget what was written after `step`, as it is about to be written again."""
        remove(self.results)
        kept = [json.dumps(record) + "\n" for record in self.records() if record["step"] <= step]
        write_text(self.metrics, "".join(kept))
        write_json(self.identity, {"format_version": FORMAT_VERSION, **identity})

    def _is_run(self) -> bool:
        """Other tools also write a `checkpoints` folder or a `run.json`."""
        with suppress(OSError, ValueError, AttributeError):
            if json.loads(self.identity.read_bytes()).keys() >= {"format_version", "tasks"}:
                return True
        return any(self.checkpoints.glob("step-*/checkpoint.json"))


def check_same(saved: Mapping[str, Any], now: Mapping[str, Any], run: Path) -> None:
    """Refuse to resume a run whose data, labels, model or settings have changed."""
    if changes := list_changes(saved, now):
        raise PalmError(
            f"{run} cannot be resumed, as the job has changed:\n{changes}\n"
            "Undo the change, or start anew with --overwrite or another `output`."
        )


def list_changes(saved: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    """A line for each difference between two identities."""
    now = json.loads(json.dumps(now))
    encoded = now.pop("encoded")
    changes = [change for key in now for change in _changes(saved.get(key), now[key], key)]
    # Most changes show here too, so this is told only if nothing else explains it.
    changes = changes or [
        f"  tasks.{task}.train: its reader now makes other rows of the same file"
        for task, fingerprint in encoded.items()
        if fingerprint != saved.get("encoded", {}).get(task)
    ]
    return "\n".join(changes[:_MOST_CHANGES])


def _changes(saved: Any, now: Any, at: str) -> Iterator[str]:
    if saved == now:
        return
    if not (isinstance(saved, dict) and isinstance(now, dict)):
        yield f"  {at}: was {str(saved)[:200]}, is {str(now)[:200]}"
    elif list(now) == ["content"]:
        yield f"  {at}: the file's content differs"
    else:
        # Settings that a later palm adds are unknown to an older run, and are no change.
        for key in saved if at == "trainer" else {**saved, **now}:
            yield from _changes(saved.get(key), now.get(key), f"{at}.{key}")

"""The run folder: who may write it, and its small files. No Paddle."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from palm.errors import PalmError
from palm.folders import read_sealed, remove, remove_drafts, write_json, write_text

FORMAT_VERSION = 1
# In the order of removal: whatever is left of a run still reads as an unfinished one.
_WRITTEN = ("results.json", "checkpoints", "model", "bundle", "tensorboard", "report.html")
_WRITTEN += ("details.json", "job.yaml", "metrics.jsonl", "run.json")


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
        if present and not (self.identity.exists() or self.checkpoints.is_dir()):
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
            remove_drafts(self.path)
            remove_drafts(self.checkpoints)
            yield
        finally:
            lock.release()

    def begin(self, identity: Mapping[str, Any], job: str | None) -> None:
        """Clear away any earlier run, and note what a resumed one must have in common with this."""
        for name in _WRITTEN[:-3]:
            remove(self.path / name)
        write_json(self.identity, {"format_version": FORMAT_VERSION, **identity})
        write_text(self.metrics, "")
        write_text(self.job, job) if job else remove(self.job)

    def finished(self, identity: Mapping[str, Any]) -> dict[str, Any] | None:
        """The results, if this same run has already ended."""
        try:
            results = json.loads(self.results.read_text(encoding="utf-8"))
        except (OSError, ValueError):
            return None
        check_same(read_sealed(self.identity, version=FORMAT_VERSION), identity, self.path)
        return results

    def log(self, record: Mapping[str, Any]) -> None:
        try:
            with self.metrics.open("a", encoding="utf-8") as file:
                file.write(json.dumps(record) + "\n")
        except OSError as error:
            raise PalmError(f"{self.metrics} cannot be written: {error.strerror}.") from error

    def records(self) -> list[dict[str, Any]]:
        """The lines of `metrics.jsonl`, less one that a kill cut short."""
        text = self.metrics.read_text(encoding="utf-8") if self.metrics.exists() else ""
        return [json.loads(line) for line in text.split("\n")[:-1] if line.startswith("{")]

    def rewind(self, step: int) -> None:
        """Forget what was written after `step`, as it is about to be written again."""
        kept = [json.dumps(record) + "\n" for record in self.records() if record["step"] <= step]
        write_text(self.metrics, "".join(kept))
        remove(self.results)


def check_same(saved: Mapping[str, Any], now: Mapping[str, Any], run: Path) -> None:
    """Refuse to resume a run whose data, labels, model or settings have changed."""
    changes = list(_changes({key: saved.get(key) for key in now}, json.loads(json.dumps(now)), ()))
    if changes:
        raise PalmError(
            "\n".join([f"{run} cannot be resumed, as the job has changed:", *changes[:20]])
            + "\nUndo the change, or start anew with --overwrite or another `output`."
        )


def _changes(saved: Any, now: Any, at: tuple[str, ...]) -> Iterator[str]:
    if isinstance(saved, dict) and isinstance(now, dict):
        # Settings that a later palm adds are unknown to an older run, and are no change.
        for key in saved if at == ("trainer",) else {**saved, **now}:
            yield from _changes(saved.get(key), now.get(key), (*at, key))
    elif saved != now and at[-1] == "data":
        yield f"  {'.'.join(at)}: the file's content differs"
    elif saved != now:
        yield f"  {'.'.join(at)}: was {str(saved)[:200]}, is {str(now)[:200]}"

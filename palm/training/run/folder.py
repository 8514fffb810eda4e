"""The run folder: who may write it, and its small files. No Paddle."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from palm.errors import PalmError
from palm.files.folders import remove, sync, tidy, unwritable, write_json, write_text
from palm.files.locking import sole_writer
from palm.files.sealing import DamagedError, read_sealed

FORMAT_VERSION = 2
# In the order of removal: whatever is left of a run still reads as an unfinished one.
_PRODUCTS = (
    *("results.json", "checkpoints", "model", "bundle"),
    *("tensorboard", "report.html", "details.json"),
)
_WRITTEN = (*_PRODUCTS, "job.yaml", "metrics.jsonl", "run.json")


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
        """Be the folder's only writer."""
        self.check_free(resume=resume, overwrite=overwrite)
        busy = f"Another run is writing {self.path}. Let it end, or choose another `output`."
        with sole_writer(self.path, busy):
            self.check_free(resume=resume, overwrite=overwrite)
            tidy(self.path)
            tidy(self.checkpoints)
            yield

    def begin(self, identity: Mapping[str, Any], job: str | None) -> None:
        """Clear away any earlier run, and note what a resumed one must have in common with this."""
        for name in _PRODUCTS:
            remove(self.path / name)
        write_json(self.identity, identity)
        write_text(self.metrics, "")
        write_text(self.job, job) if job else remove(self.job)

    def began_with(self) -> dict[str, Any] | None:
        """The identity of the run that is here, if it has come far enough to be resumed."""
        files = [self.identity, *self.checkpoints.glob("step-*/checkpoint.json")]
        for file in files if self.results.exists() or len(files) > 1 else ():
            with suppress(DamagedError):
                saved = read_sealed(file, version=FORMAT_VERSION)
                return {"format_version": saved["format_version"], **saved.get("identity", saved)}
        return None

    def finished(self) -> dict[str, Any] | None:
        """The results, if the run has ended."""
        try:
            results = json.loads(self.results.read_text(encoding="utf-8"))
        except (OSError, ValueError):
            return None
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
        write_json(self.identity, identity)

    def _is_run(self) -> bool:
        """Other tools also write a `checkpoints` folder or a `run.json`."""
        with suppress(OSError, ValueError, AttributeError):
            if json.loads(self.identity.read_bytes()).keys() >= {"format_version", "tasks"}:
                return True
        return any(self.checkpoints.glob("step-*/checkpoint.json"))

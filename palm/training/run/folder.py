"""The run folder: who may write it, and its small files. No Paddle."""

import json
import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from palm.config.loading import dump_yaml, read_yaml
from palm.config.paths import RUN_FILES
from palm.errors import PalmError
from palm.files.checksums import DamagedError, damaged, read_versioned
from palm.files.folders import remove, sync, tidy, unwritable, write_text
from palm.files.locking import sole_writer
from palm.files.strict_json import strict_json
from palm.hub import MANIFEST
from palm.migrations.runs import RUN_VERSION, Identity, upgrade_identity

log = logging.getLogger(__name__)

CHECKPOINT_FILES = ("checkpoint.json", "model.safetensors", "state.safetensors")


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.job = self.path / "job.yaml"
        self.metrics = self.path / "metrics.jsonl"
        self.results = self.path / "results.json"
        self.problems = self.path / "problems.json"
        self.model = self.path / "model"
        self.bundle = self.path / "bundle"
        self.checkpoints = self.path / "checkpoints"
        self.identity = self.path / "run.json"

    def check_free(self, *, resume: bool, overwrite: bool) -> None:
        """Refuse to write over a run unasked, or over anything that is not a run at all."""
        if resume and overwrite:
            raise PalmError("A run is either resumed or overwritten. Choose one.")
        if self.path.exists() and not self.path.is_dir():
            raise PalmError(f"The output {self.path} is a file. Name a folder.")
        present = [name for name in RUN_FILES if (self.path / name).exists()]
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
        if not self.has_model() and any(self.model.glob("*")):
            raise PalmError(
                f"{self.model} has no {MANIFEST}, so its files may not be palm's, and a run would "
                "replace them. Move or delete that folder, or choose another `output`."
            )
        if overwrite and self.model.is_symlink() and self.has_model():
            raise PalmError(
                f"{self.model} is a link, so {self.model.resolve()} would be replaced. "
                "Remove the link, or choose another `output`."
            )
        if resume and self.has_model() and self.began_with() is None:
            raise damaged(
                self.identity,
                "it cannot be read, so the job cannot be compared with the one that made the model",
                "Copy it again, or start anew with --overwrite or another `output`.",
            )

    def has_model(self) -> bool:
        return (self.model / MANIFEST).is_file()

    @contextmanager
    def claim(self, *, resume: bool, overwrite: bool) -> Iterator[None]:
        """Be the folder's only writer."""
        self.check_free(resume=resume, overwrite=overwrite)
        busy = f"Another run is writing {self.path}. Let it end, or choose another `output`."
        with sole_writer(self.path, busy):
            self.check_free(resume=resume, overwrite=overwrite)
            self.tidy()
            yield

    def tidy(self) -> None:
        tidy(self.path, RUN_FILES)
        tidy(self.checkpoints, ["step-*"])

    def begin(self, identity: Mapping[str, Any], job: str | None) -> None:
        """Clear away any earlier run, and note what a resumed one must have in common with this."""
        self.clear()
        self._keep_edited_job()
        self._write_identity(identity)
        write_text(self.metrics, "")
        write_text(self.job, job) if job else remove(self.job)

    def clear(self) -> None:
        """Leave an unfinished run. Its model and bundle stay until whole ones replace them."""
        for name in ("results.json", "report.html", "details.json", "problems.json"):
            (self.path / name).unlink(missing_ok=True)
        self.remove_checkpoints()
        self.remove_events()

    def steps(self) -> list[int]:
        """The steps that have a checkpoint, intact or not, newest first."""
        files = [file for name in CHECKPOINT_FILES for file in self.checkpoints.glob(f"*/{name}")]
        names = (re.fullmatch(r"step-([1-9][0-9]*)", file.parent.name) for file in files)
        return sorted({int(name[1]) for name in names if name}, reverse=True)

    def checkpoint(self, step: int) -> Path:
        return self.checkpoints / f"step-{step}"

    def remove_checkpoint(self, step: int) -> None:
        """Whatever else has been put into its folder stays."""
        folder = self.checkpoint(step)
        if folder.is_symlink() or all(path.name in CHECKPOINT_FILES for path in folder.iterdir()):
            remove(folder)
        else:
            for name in CHECKPOINT_FILES:
                (folder / name).unlink(missing_ok=True)

    def remove_checkpoints(self) -> None:
        for step in reversed(self.steps()):
            self.remove_checkpoint(step)
        with suppress(OSError):
            self.checkpoints.rmdir()

    def remove_events(self) -> None:
        for file in list(self.path.glob("tensorboard/events.out.tfevents.*")):
            file.unlink()
        with suppress(OSError):
            (self.path / "tensorboard").rmdir()

    def began_with(self, *, resumable: bool = True) -> Identity | None:
        """The identity of the run that is here; by default, only if it can be resumed."""
        files = [self.identity, *self.checkpoints.glob("step-*/checkpoint.json")]
        has_begun = self.results.exists() or self.has_model() or len(files) > 1
        for file in files if has_begun or not resumable else ():
            with suppress(DamagedError):
                saved = read_versioned(file, version=RUN_VERSION)
                return upgrade_identity(saved.get("identity", saved), saved["format_version"])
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
                file.write(strict_json(record) + "\n")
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
        remove(self.problems)
        kept = [strict_json(record) + "\n" for record in self.records() if record["step"] <= step]
        write_text(self.metrics, "".join(kept))
        self._write_identity(identity)

    def _write_identity(self, identity: Mapping[str, Any]) -> None:
        write_text(self.identity, strict_json(identity, indent=2, keep_infinity=True) + "\n")

    def _keep_edited_job(self) -> None:
        """A `job.yaml` that is not laid out as palm writes it has someone's comments or work."""
        if not self.job.is_file():
            return
        with suppress(PalmError, ValueError):
            if self.job.read_text(encoding="utf-8") == dump_yaml(read_yaml(self.job)[0]):
                return
        names = (self.path / f"job.edited-{number}.yaml" for number in count(1))
        kept = self.job.rename(next(name for name in names if not name.exists()))
        log.warning(f"{self.job} had been edited, and is kept as {kept.name}.")

    def _is_run(self) -> bool:
        """Other tools also write a `checkpoints` folder or a `run.json`."""
        with suppress(OSError, ValueError, AttributeError):
            if json.loads(self.identity.read_bytes()).keys() >= {"format_version", "tasks"}:
                return True
        if self.identity.is_file() and self.metrics.is_file():
            head = b'{\n  "format_version"'
            if self.has_model() or self.identity.read_bytes().startswith(head):
                return True
        return any(self.checkpoints.glob("step-*/checkpoint.json"))

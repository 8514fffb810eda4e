"""One run of a comparison: what decides it, whether it is done, and what it scored."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from palm.analysis.comparing.intervals import jackknife
from palm.config.paths import DATA_FILES, HUB_IDS_OR_FOLDERS, PLUGIN_TYPES, SAVED_MODELS, find_keys
from palm.config.schema import Job
from palm.errors import PalmError
from palm.files.folders import DamagedError, file_checksum, read_sealed, remove, write_json
from palm.inference.manifest import Manifest
from palm.training.callbacks import Callback
from palm.training.run.folder import RunFolder

if TYPE_CHECKING:
    from palm.training.trainer import MultiHeadTrainer

FORMAT_VERSION = 1
RECORD = "compared.json"


class Trial:
    """An ordinary run folder, with one more file.

    Args:
        splits: The split that judges each head.
        checksum: Gives `content_of` a path, and may remember it.
    """

    def __init__(
        self,
        job: Job,
        folder: Path,
        seed: int,
        splits: Mapping[str, str],
        checksum: Callable[[str], str],
    ) -> None:
        self.job = job.model_copy(deep=True, update={"output": str(folder)})
        self.job.trainer.seed = seed
        self.run = RunFolder(folder)
        self.name = f"{folder.parent.name}/{folder.name}"
        self.splits = {head: split for head, split in splits.items() if head in job.heads()}
        self.fingerprint = _fingerprint(self.job, checksum)
        self.record: dict[str, Any] = {}
        try:
            self.record = read_sealed(folder / RECORD, version=FORMAT_VERSION)
        except DamagedError:
            if self.run.identity.exists() and not (folder / RECORD).exists():
                raise PalmError(f"{folder} holds a run that is no comparison's. Move it.") from None

    @property
    def is_stale(self) -> bool:
        """Whether the folder holds a run of another job."""
        ours = self.record.get("fingerprint") == self.fingerprint
        return not ours and (self.run.path / RECORD).exists()

    @property
    def is_done(self) -> bool:
        return not self.is_stale and "scores" in self.record and self.run.results.exists()

    def train(self, callbacks: Sequence[Callback]) -> None:
        """From the last checkpoint, if there is one."""
        from palm.job.running import run_job

        if self.is_stale:
            remove(self.run.path)
        remove(self.run.results)
        self.run.path.mkdir(parents=True, exist_ok=True)
        self.write()
        run_job(self.job, resume=True, callbacks=[*callbacks, _Recording(self)])
        remove(self.run.checkpoints)

    def write(self, **found: Any) -> None:
        self.record = {"format_version": FORMAT_VERSION, "fingerprint": self.fingerprint, **found}
        write_json(self.run.path / RECORD, self.record)

    def scores(self, head: str, metric: str) -> list[float]:
        return self.record["scores"][head][metric]


class _Recording(Callback):
    def __init__(self, trial: Trial) -> None:
        self.trial = trial

    def on_end(self, trainer: "MultiHeadTrainer", results: dict[str, Any]) -> None:
        splits, model = self.trial.splits, trainer.model
        scopes = ("backbone.", *(f"heads.{model.owner_of(head)}." for head in splits))
        self.trial.write(
            parameters=sum(
                int(p.size) for n, p in model.named_parameters() if n.startswith(scopes)
            ),
            train_seconds=results["train_seconds"],
            affinity=results.get("affinity"),
            scores={head: jackknife(trainer.scored[split][head]) for head, split in splits.items()},
        )


def content_of(name: str) -> str:
    """A checksum of a file or folder. A hub id stands for itself."""
    path = Path(name)
    if not path.is_absolute():
        return name
    if (path / "palm.json").is_file() or (path / "model" / "palm.json").is_file():
        return Manifest.open(path, allow_plugins=True).data["checksum"]
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    return " ".join(file_checksum(file) for file in files if file.is_file())


def _fingerprint(job: Job, checksum: Callable[[str], str]) -> str:
    """Files count by their content and defaults not at all, so a job may move or be spelled out."""
    data = job.model_dump(exclude={"output"}, exclude_defaults=True)
    deciding = {*job.trainer.deciding(), "callbacks"}
    data["trainer"] = {key: value for key, value in data["trainer"].items() if key in deciding}
    found = list(find_keys(data, DATA_FILES + SAVED_MODELS + HUB_IDS_OR_FOLDERS + PLUGIN_TYPES))
    for (*parents, key), name in found:
        node = data
        for parent in parents:
            node = node[parent]  # type: ignore[index]
        file, is_plugin, class_name = name.rpartition(".py:")
        node[key] = checksum(f"{file}.py") + class_name if is_plugin else checksum(name)  # type: ignore[index]
    return hashlib.sha256(json.dumps(data, default=str).encode()).hexdigest()

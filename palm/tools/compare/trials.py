"""One run of a comparison: what decides it, whether it is done, and what it scored."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from palm.config.paths import inputs_replaced, plugin_files
from palm.config.schema import Job
from palm.config.section import dotted
from palm.datasets.split import Split, content_of
from palm.errors import PalmError
from palm.files.checksums import DamagedError, read_sealed
from palm.files.folders import remove, tidy, write_json
from palm.job.running import prepare, run_job
from palm.tools.compare.intervals import jackknife
from palm.training.callbacks.callback import Callback, Training
from palm.training.run.folder import RunFolder
from palm.training.run.identity import identify, list_changes
from palm.training.run.keeping import KeptModel

FORMAT_VERSION = 2
RECORD = "compared.json"


class Trial:
    """An ordinary run folder, with one more file.

    Args:
        splits: The split that judges each head.
    """

    def __init__(self, job: Job, folder: Path, seed: int, splits: Mapping[str, str]) -> None:
        self.job = job.model_copy(deep=True, update={"output": str(folder)})
        self.job.trainer.seed = seed
        self.run = RunFolder(folder)
        self.name = f"{folder.parent.name}/{folder.name}"
        self.splits = {head: split for head, split in splits.items() if head in job.heads()}
        self.record: dict[str, Any] = {}
        try:
            self.record = read_sealed(folder / RECORD, version=FORMAT_VERSION)
        except DamagedError:
            if self.run.identity.exists() and not (folder / RECORD).exists():
                raise PalmError(f"{folder} holds a run that is no comparison's. Move it.") from None

    @cached_property
    def besides(self) -> dict[str, Any]:
        """What a resumed run may change, but a comparison may not: test files and plug-ins."""
        job = self.job.model_dump()
        files = [Split(task.test).content() for task in self.job.tasks.values() if task.test]
        files += [content_of(name) for _, name in plugin_files(job)]
        callbacks = [c | {"type": Path(c["type"]).name} for c in job["trainer"]["callbacks"]]
        return {"files": files, "callbacks": callbacks}

    @cached_property
    def is_stale(self) -> bool:
        """Whether the folder holds a run of another job."""
        began = self.run.began_with()
        if began is None:
            return self.run.has_model()
        if self.record.get("besides", self.besides) != self.besides:
            return True
        trainer = prepare(self.job, began=began).trainer
        if list_changes(began, identify(trainer, began)):
            return True
        if "scores" in self.record and "besides" not in self.record:
            # A record of version 1 does not say which test file its scores are from.
            KeptModel(trainer, self.run.model).load()
            for split in set(self.splits.values()):
                trainer.evaluate(split)
            self.record["scores"] = _scores(trainer, self.splits)
        return False

    @property
    def is_done(self) -> bool:
        return not self.is_stale and "scores" in self.record and self.run.results.exists()

    def check_inputs(self) -> None:
        for at in inputs_replaced(self.job.model_dump(), self.run.path):
            raise PalmError(
                f"{self.run.path} must be trained again, but {dotted(at)} lies in it. Copy that "
                "elsewhere and name the copy."
            )

    def train(self, callbacks: Sequence[Callback]) -> None:
        """From the last checkpoint, if there is one."""
        stale, self.is_stale = self.is_stale, False
        # Before the record changes, or it would vouch for another job's checkpoints.
        self.run.clear() if stale else remove(self.run.results)
        self.run.path.mkdir(parents=True, exist_ok=True)
        self.write()
        callbacks = [*callbacks, _Recording(self)]
        run_job(self.job, resume=not stale, overwrite=stale, callbacks=callbacks, then=[self.tidy])

    def tidy(self) -> None:
        """Remove what a finished run has no use for."""
        tidy(self.run.path, [RECORD])
        self.run.tidy()
        self.run.remove_checkpoints()

    def write(self, **found: Any) -> None:
        self.record = {"format_version": FORMAT_VERSION, "besides": self.besides, **found}
        write_json(self.run.path / RECORD, self.record)

    def scores(self, head: str, metric: str) -> list[float]:
        return self.record["scores"][head][metric]


class _Recording(Callback):
    def __init__(self, trial: Trial) -> None:
        self.trial = trial

    def on_end(self, trainer: Training, results: dict[str, Any]) -> None:
        splits = self.trial.splits
        self.trial.write(
            parameters=sum(int(p.size) for p in trainer.model.parameters_of(splits).values()),
            train_seconds=results["train_seconds"],
            affinity=results.get("affinity"),
            scores=_scores(trainer, splits),
        )


def _scores(trainer: Training, splits: Mapping[str, str]) -> dict[str, Any]:
    return {head: jackknife(trainer.scored[split][head]) for head, split in splits.items()}

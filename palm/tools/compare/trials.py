"""One run of a comparison: what decides it, whether it is done, and what it scored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from palm.config.paths import inputs_replaced, plugin_files
from palm.config.schema import Job
from palm.config.section import dotted
from palm.datasets.corpus import Corpus, Rules, leave_out_other_tasks_rows
from palm.datasets.split import Split, content_of
from palm.errors import PalmError
from palm.files.checksums import DamagedError, read_versioned
from palm.files.folders import remove, tidy, write_json
from palm.inference.differences import jackknife
from palm.job.data import read_data
from palm.job.running import prepare
from palm.migrations.experiments import COMPARED_VERSION, upgrade_compared
from palm.migrations.runs import Identity
from palm.tools.experiments import callbacks_of, failure_to_write
from palm.training.callbacks.callback import Callback, Training
from palm.training.run.folder import RunFolder
from palm.training.run.identity import continues

RECORD = "compared.json"


class Affinity(BaseModel):
    heads: list[str]
    matrix: list[list[float | None]]
    probes: int


class Record(BaseModel):
    """A run's `compared.json`. Until the run has ended, it has only the first three."""

    format_version: int = COMPARED_VERSION
    besides: dict[str, Any] | None = None
    """What a resumed run may change but a compared one may not: test files and plug-ins."""
    keys_set: list[str] = []
    parameters: int = 0
    train_seconds: float = 0.0
    affinity: Affinity | None = None
    scores: dict[str, dict[str, list[float | None]]] | None = None
    """The `jackknife` of each head and metric."""

    @classmethod
    def read(cls, folder: Path) -> "Record":
        """Empty if it is missing or damaged."""
        try:
            return cls(
                **upgrade_compared(read_versioned(folder / RECORD, version=COMPARED_VERSION))
            )
        except (DamagedError, ValidationError):
            return cls()


@dataclass(frozen=True)
class Terms:
    """What all runs of a comparison have in common.

    Args:
        splits: The split that judges each head.
        keys_set: Of the user's job. The runs' jobs have every default written out.
        began: The identity of the first joint run, where today's defaults would differ from it.
        corpora: The joint model's data, by task.
    """

    splits: Mapping[str, str]
    keys_set: list[str]
    began: Identity | None
    corpora: Mapping[str, Corpus]


class Trial:
    """An ordinary run folder, with one more file."""

    def __init__(self, job: Job, folder: Path, seed: int, terms: Terms) -> None:
        self.job = job.model_copy(deep=True, update={"output": str(folder)})
        self.job.trainer.seed = seed
        self.run, self.terms = RunFolder(folder), terms
        self.name = f"{folder.parent.name}/{folder.name}"
        self.splits = {head: split for head, split in terms.splits.items() if head in job.heads()}
        self.record = Record.read(folder)
        if self.run.identity.exists() and not (folder / RECORD).exists():
            raise PalmError(f"{folder} holds a run that is no comparison's. Move it.")

    @cached_property
    def is_stale(self) -> bool:
        """Whether the folder holds a run of another job."""
        began = self.run.began_with()
        if began is None:
            return self.run.has_model()
        rules = Rules(**self.terms.began["rules"]) if self.terms.began else Rules()
        if Rules(**began["rules"]) != rules or self.record.besides not in (None, self._besides):
            return True
        return not continues(prepare(self._resuming(began), began=began).trainer, began)

    @property
    def is_done(self) -> bool:
        return not self.is_stale and bool(self.record.parameters) and self.run.results.exists()

    def check_inputs(self) -> None:
        for at in inputs_replaced(self.job.model_dump(), self.run.path):
            raise PalmError(
                f"{self.run.path} must be trained again, but {dotted(at)} lies in it. Copy that "
                "elsewhere and name the copy."
            )

    def train(self, callbacks: Sequence[Callback]) -> None:
        """From the last checkpoint, if there is one."""
        stale, self.is_stale = self.is_stale, False
        own = None if stale else self.run.began_with()
        began = own or _without_settings(self.terms.began)
        job = self._resuming(own)
        fit = prepare(job, [*callbacks, _Recording(self)], self._read(job, began), began)
        # Before the record changes, or it would vouch for another job's checkpoints.
        self.run.clear() if stale else remove(self.run.results)
        self.run.path.mkdir(parents=True, exist_ok=True)
        self.write()
        try:
            fit.run(resume=not stale, overwrite=stale, then=[self.tidy])
        except PalmError as error:
            if failure := failure_to_write(error, "The same command goes on from here."):
                raise failure from error
            raise

    def tidy(self) -> None:
        """Remove what a finished run has no use for."""
        tidy(self.run.path, [RECORD])
        self.run.tidy()
        self.run.remove_checkpoints()

    def write(self, **found: Any) -> None:
        self.record = Record(besides=self._besides, keys_set=self.terms.keys_set, **found)
        write_json(self.run.path / RECORD, self.record.model_dump())

    def scores(self, head: str, metric: str) -> list[float]:
        """The `jackknife` of a run that is done, from its saved model if the record has none."""
        if self.record.scores is None:
            began = self.run.began_with()
            job = self._resuming(began)
            fit = prepare(job, (), self._read(job, began), began)
            fit.kept.load()
            for split in set(self.splits.values()):
                fit.trainer.evaluate(split)
            self.record.scores = _scores(fit.trainer, self.splits)
        return [float("nan") if one is None else one for one in self.record.scores[head][metric]]

    @cached_property
    def _besides(self) -> dict[str, Any]:
        files = [Split(task.test).content() for task in self.job.tasks.values() if task.test]
        files += [content_of(name) for _, name in plugin_files(self.job.model_dump())]
        return {"files": files, "callbacks": callbacks_of(self.job)}

    def _read(self, job: Job, began: Identity | None) -> dict[str, Corpus]:
        """A run with fewer tasks must be scored on the same rows as the joint one."""
        corpora = read_data(job, began)
        absent = [corpus for name, corpus in self.terms.corpora.items() if name not in corpora]
        leave_out_other_tasks_rows(corpora.values(), absent)
        return corpora

    def _resuming(self, began: Identity | None) -> Job:
        """Affinity changes no weight, so a run that measures it also serves a job that does not."""
        job = self.job.model_copy(deep=True)
        job.trainer.affinity |= bool(began and began["trainer"]["affinity"])
        return job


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


def _without_settings(joint: Identity | None) -> Identity | None:
    """A new run reads rows and builds heads as the joint one did. Its job has all its settings."""
    if joint is None:
        return None
    tasks = {name: {k: of[k] for k in ("reader", "heads")} for name, of in joint["tasks"].items()}
    return joint | {"trainer": {}, "tasks": tasks}

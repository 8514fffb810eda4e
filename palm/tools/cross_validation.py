"""K-fold cross-validation of a job, and then its run on all rows."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from copy import copy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypedDict

import numpy as np

from palm.config.memory_rows import MemoryRows
from palm.config.schema import Job
from palm.data.row import Row, Source
from palm.datasets.corpus import Corpus
from palm.datasets.duplicates import row_key
from palm.datasets.holding_out import deal_folds, hold_out, label_columns
from palm.datasets.split import Split
from palm.errors import PalmError, about, filtered
from palm.files.folders import write_json
from palm.job.data import read_data
from palm.job.running import check_output, prepare, run_job
from palm.readers.reader import Reader
from palm.targets.confidence import UNCALIBRATED
from palm.targets.protocols import NeedsDevRows, offers
from palm.targets.spelling import shown
from palm.tools.experiments import refuse_workers, without_repeated_messages
from palm.tools.progress import ShowsProgress
from palm.training.callbacks.callback import Callback, Training
from palm.training.run.folder import RunFolder
from palm.training.run.signals import Interrupted

log = logging.getLogger(__name__)

KEY = "cross_validation"
"""Of the figures in `results.json`."""


class Spread(TypedDict):
    """One metric over the folds. A lone score has no standard deviation."""

    mean: float
    std: float | None
    scores: list[float]


class Figures(TypedDict):
    """By head: how many rows were scored, each metric, and each metric by `group_by` value."""

    folds: int
    rows: dict[str, int]
    heads: dict[str, dict[str, Spread]]
    by_group: dict[str, dict[str, dict[str, Spread]]]


def run_with_folds(
    job: Job,
    folds: int,
    *,
    resume: bool = False,
    overwrite: bool = False,
    callbacks: Sequence[Callback] = (),
    then: Sequence[Callable[[], object]] = (),
) -> dict[str, Any]:
    """`run_job`, with the figures in its results. Of `callbacks`, the folds get only the bars."""
    if type(folds) is not int or folds < 2:
        raise PalmError(f"`folds` should be a whole number from 2 up, not {folds!r}.")
    refuse_workers("Leave out the workers or the folds.")
    check_output(job, resume=resume, overwrite=overwrite)
    watchers = [callback for callback in callbacks if isinstance(callback, ShowsProgress)]
    run, validation = RunFolder(job.output), CrossValidation(job, folds, watchers)
    carrier = CrossValidationFigures()
    if not (resume and run.began_with()):
        carrier.figures = validation.run()

    def complete() -> None:
        """A resumed run may have been killed before its first checkpoint, or had other folds."""
        results = run.finished() or {}
        if results.get(KEY, {}).get("folds") != folds:
            write_json(run.results, results | {KEY: validation.run()})

    try:
        # That warning advises a `dev` share, which folds replace.
        with filtered("palm.training.calibration", lambda said: UNCALIBRATED not in said.msg):
            results = run_job(
                validation.final_job,
                resume=resume,
                overwrite=overwrite,
                callbacks=[carrier, *callbacks],
                then=[complete, *then],
            )
    except Interrupted as stop:
        stop.args = (str(stop).replace("--resume", f"--resume --folds {folds}"),)
        raise
    return results | {KEY: (run.finished() or results)[KEY]}


class CrossValidationFigures(Callback):
    """Carries them through the run's checkpoints into its results."""

    figures: Figures | None = None

    def get_extra_state(self) -> dict[str, Any]:
        return {"figures": self.figures}

    def set_extra_state(self, state: Mapping[str, Any]) -> None:
        self.figures = state["figures"]

    def on_end(self, trainer: Training, results: dict[str, Any]) -> None:
        if self.figures:
            results[KEY] = self.figures


class _Selection(Split):
    """Some rows of a split, counted from 0. Each still knows its file and line."""

    def __init__(self, whole: Split, chosen: Collection[int]) -> None:
        self._whole, self._chosen = whole, frozenset(chosen)
        # The choice counts as content, or the data cache would take one fold for another.
        self.parts = [*whole.parts, MemoryRows([{"rows": sorted(chosen)}])]

    def sources(self) -> list[Source]:
        return self._whole.sources()

    def rows(self, reader: Reader, sources: list[Source] | None = None) -> Iterator[Row]:
        rows = enumerate(self._whole.rows(reader, sources))
        return (row for at, row in rows if at in self._chosen)


class CrossValidation:
    """Each fold's model is trained as the final one is, on the other folds' rows."""

    def __init__(self, job: Job, folds: int, watchers: Sequence[Callback] = ()) -> None:
        self.job, self.folds, self.watchers = job, folds, watchers
        self.corpora = read_data(_without_shares(job, ()))
        self.folded = [
            name for name, task in job.tasks.items() if task.train and not task.auxiliary
        ]
        if not self.folded:
            raise PalmError("Folds divide the rows of `train`, and no task has any. Name a file.")
        needed = [name for name in self.folded if self._needs_dev(name)]
        self.final_job = _without_shares(job, set(self.folded) - set(needed))
        for name in [name for name in needed if self.corpora[name].dev_share]:
            log.info(f"Task {name!r} still holds out its `dev` share, as keys of the job need it.")
        if lacking := [name for name in self.folded if not self.final_job.tasks[name].dev]:
            log.warning(
                f"With folds, no `dev` share is held out of {', '.join(map(repr, lacking))}, so "
                "no rows there choose the best step or calibrate scores. A `dev` file would."
            )
        self._fold_of: dict[str, list[int | None]] = {}
        self._texts_of: list[set[bytes]] = [set() for _ in range(folds)]
        # A group cannot follow its texts into several folds, so groups are dealt first.
        for name in sorted(self.folded, key=lambda name: not job.tasks[name].split_by):
            task, corpus = job.tasks[name], self.corpora[name]
            columns = label_columns(corpus.targets) if task.stratify is None else task.stratify
            self._fold_of[name] = deal_folds(
                corpus.file("train"),
                corpus.reader,
                corpus.targets,
                self._texts_of,
                columns,
                task.split_by,
            )
        self._keys_of = {
            name: [row_key(row, corpus.reader) for row in corpus.file("train").rows(corpus.reader)]
            for name, corpus in self.corpora.items()
            if name in self.folded
        }
        for name in self.folded:
            if count := sum(len(self._scored_by_others(name, fold)) for fold in range(folds)):
                log.warning(
                    f"Task {name!r} trains on {count / folds:,.1f} rows fewer in each fold, as "
                    "another task is scored on their texts. Give both the same `split_by`."
                )

    def _scored_by_others(self, name: str, fold: int) -> set[int]:
        """A task's rows in other folds whose texts another task's groups have put into this one."""
        scored = {
            key
            for other in self.folded
            for key, own in zip(self._keys_of[other], self._fold_of[other], strict=True)
            if other != name and own == fold
        }
        rows = enumerate(zip(self._keys_of[name], self._fold_of[name], strict=True))
        return {at for at, (key, own) in rows if own not in (fold, None) and key in scored}

    def run(self) -> Figures:
        scores: dict[str, list[dict[str, float]]] = defaultdict(list)
        groups: dict[str, dict[str, list[dict[str, float]]]] = {}
        rows: dict[str, int] = defaultdict(int)
        unseen: dict[str, set[str]] = defaultdict(set)
        leaks = 0
        with without_repeated_messages():
            for fold in range(self.folds):
                log.info(f"Fold {fold + 1} of {self.folds}.")
                with about(f"Fold {fold + 1} of {self.folds}"):
                    trainer = self._train(fold)
                for name in self.folded:
                    corpus, column = trainer.tasks[name].corpus, self.job.tasks[name].group_by
                    leaks += len(corpus.leaks.get("test", ()))
                    for head in [head for head in corpus.targets if head in trainer.scored["test"]]:
                        scored = trainer.scored["test"][head]
                        scores[head].append(scored.metrics())
                        rows[head] += len(scored.golds)
                        unseen[head] |= _labels(self.corpora[name], head) - _labels(corpus, head)
                        for group, own in scored.by(column).items() if column else ():
                            groups.setdefault(head, {}).setdefault(group, []).append(own)
                del trainer  # Before the next model is built.
        if leaks:
            log.warning(f"Rows not scored, as a near-duplicate is trained on: {leaks:,}")
        for head in [head for head in unseen if unseen[head]]:
            log.warning(
                f"Head {head!r} has labels whose rows all lie in one fold, where they count as "
                f"misses: {len(unseen[head]):,}, {shown(sorted(unseen[head]))}"
            )
        return Figures(
            folds=self.folds,
            rows=dict(rows),
            heads={head: _spreads(own) for head, own in scores.items()},
            by_group={
                head: {group: _spreads(own[group]) for group in sorted(own)}
                for head, own in groups.items()
            },
        )

    def _needs_dev(self, task: str) -> bool:
        settings, targets = self.job.trainer, self.corpora[task].targets.values()
        chooses = settings.patience or settings.best_metric
        return bool(chooses) or any(offers(target, NeedsDevRows) for target in targets)

    def _train(self, fold: int) -> Training:
        """In a scratch folder, with the fold's rows as `test`, which chooses and fits nothing."""
        # The final run gives the warnings about these files and heads.
        with (
            TemporaryDirectory(prefix="palm-fold-") as scratch,
            filtered("palm.training.trainer", lambda _: False),
            filtered("palm.training.calibration", lambda _: False),
            filtered("palm.training.run.verdicts", lambda _: False),
            filtered("palm.training.labelling", lambda _: False),
            filtered("palm.training.stage_teachers", lambda _: False),
        ):
            job = self.final_job.model_copy(
                update={"output": str(Path(scratch, "run")), "export": None}
            )
            fit = prepare(job, self.watchers, self._corpora_of(fold))
            fit.job, fit.settings.save_every = None, None
            try:
                fit.run(resume=False, overwrite=False)
            except Interrupted as stop:
                message = f"stopped in fold {fold + 1}. The folds are not saved, and start anew."
                raise Interrupted(message, stop.number) from None
        return fit.trainer

    def _corpora_of(self, fold: int) -> dict[str, Corpus]:
        """Not yet read, so that label sets too are learned without the fold's rows."""
        corpora = {}
        for name, whole in self.corpora.items():
            corpora[name] = corpus = copy(whole)
            corpus.files = self._files_of(name, fold)
            if name in self.folded:
                corpus.dev_share = corpus.stratify = corpus.split_by = None
            corpus.reset()
        return corpora

    def _files_of(self, name: str, fold: int) -> dict[str, Split]:
        whole, task = self.corpora[name], self.final_job.tasks[name]
        files = {split: whole.file(split) for split in whole.files if split != "test"}
        if name in self.folded:
            train, folds = files["train"], self._fold_of[name]
            if scored := [at for at, own in enumerate(folds) if own == fold]:
                files["test"] = _Selection(train, scored)
            shared = self._scored_by_others(name, fold)
            rest = [at for at, own in enumerate(folds) if own != fold and at not in shared]
            files["train"] = others = _Selection(train, rest)
            if isinstance(task.dev, float):
                columns = whole.stratify or ()
                dev = hold_out(
                    others, whole.reader, whole.targets, task.dev, columns, task.split_by
                )
                files["train"] = _Selection(others, set(range(len(rest))) - dev)
                files["dev"] = _Selection(others, dev)
        elif "train" in files and any(target.label for target in whole.targets.values()):
            # An auxiliary task's labels of a scored text may give its answer away.
            files["train"] = self._unscored(files["train"], whole.reader, fold)
        if "dev" in files:
            # A text that is scored must not choose or calibrate the model.
            files["dev"] = self._unscored(files["dev"], whole.reader, fold)
        return files

    def _unscored(self, split: Split, reader: Reader, fold: int) -> Split:
        keys = (row_key(row, reader) for row in split.rows(reader))
        clear = [at for at, key in enumerate(keys) if key not in self._texts_of[fold]]
        return _Selection(split, clear)


def _without_shares(job: Job, tasks: Collection[str]) -> Job:
    """With no `dev` share in these tasks, and no key that is then left for the folds alone."""
    job = job.model_copy(deep=True)
    for name, task in job.tasks.items():
        if name in tasks and isinstance(task.dev, float):
            task.dev = None
        if task.train and not task.auxiliary and not isinstance(task.dev, float):
            task.stratify = task.split_by = None
        if name in tasks and not (task.dev or task.test):
            task.group_by = None
    return job


def _labels(corpus: Corpus, head: str) -> set[str]:
    return set(getattr(corpus.targets[head], "labels", None) or ())


def _spreads(folds: Sequence[Mapping[str, float]]) -> dict[str, Spread]:
    metrics = dict.fromkeys(metric for scores in folds for metric in scores if metric != "rows")
    listed = {metric: [fold[metric] for fold in folds if metric in fold] for metric in metrics}
    return {
        metric: Spread(
            mean=float(np.mean(own)),
            std=float(np.std(own, ddof=1)) if len(own) > 1 else None,
            scores=own,
        )
        for metric, own in listed.items()
    }

"""The rows that a model is shrunk on: its run's, or files named in their place. No Paddle."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from palm.data.row import MissingColumnError, Row
from palm.datasets.codec import Codec
from palm.datasets.corpus import Corpus, Rules, leave_out_other_tasks_rows, read_corpora
from palm.datasets.scoring import Annotated
from palm.datasets.split import Split
from palm.errors import PalmError, about, suggest
from palm.inference.manifest import Manifest
from palm.readers.tokenizers.tokenizer import Tokenizer
from palm.supervision.unlabelled import read_unlabelled
from palm.training.run.reopening import TaskData, UnknownRowsError, reopen, unseen

log = logging.getLogger(__name__)

Files = dict[str, list[str]]
"""By split."""


@dataclass(frozen=True)
class Data:
    """By task: what its run had, and the files that the user has named in place of those."""

    manifest: Manifest
    of_run: Mapping[str, TaskData]
    named: Mapping[str, Files]

    @classmethod
    def find(cls, manifest: Manifest, flags: Mapping[str, Sequence[str]]) -> "Data":
        """`flags` has, for "train", "dev" or "unlabelled", each `FILE` or `TASK=FILE`."""
        named: dict[str, Files] = {task: {} for task in manifest.tasks}
        for split, values in flags.items():
            for value in values:
                task, files = _task_and_files(split, value, list(named))
                named[task].setdefault(split, []).extend(files)
        return cls(manifest, reopen(manifest), named)

    def read(self, tokenizer: Tokenizer | None = None) -> dict[str, Corpus]:
        """Each task's files, as the model's own readers and targets read them."""
        corpora = {}
        for task, codec in self.manifest.codecs(tokenizer).items():
            with about(f"Task {task!r}"):
                try:
                    corpora[task] = self._read(task, codec)
                except MissingColumnError as error:
                    raise PalmError(error.by_renaming) from error
        leave_out_other_tasks_rows(corpora.values(), corpora.values())
        return corpora

    def _read(self, task: str, codec: Codec) -> Corpus:
        run, named = self.of_run[task], self.named[task]
        if "train" in named and run.is_same("train", named["train"]):
            run = replace(run, files={**run.files, "train": named["train"]})  # It has moved.
        files, dev = self._files(task, run), self._dev_rows(task, run, codec)
        # The saved reader and targets have been fitted to the spans already.
        corpus = Corpus(codec.reader, dict(codec.targets), files, rules=Rules(fits_spans=False))
        is_own = "dev" not in named and files.get("train") == run.files.get("train")
        if is_own and dev and (trained := run.training_data(codec)):
            corpus.dev_rows = trained.dev_rows
        if dev:
            files["dev"] = list(dict.fromkeys(row.source.name for row in dev))
            corpus.held_out["dev"] = Annotated.read(dev, codec)
        if "test" in files and "dev" in named:
            learned = corpus.rows("train") if "train" in files else ()
            rest = unseen(corpus.rows("test"), chain(dev, learned), codec)
            corpus.held_out["test"] = Annotated.read(rest, codec)
            if not rest:
                log.warning(f"The test rows of task {task!r} choose here, so they are not scored.")
                del files["test"], corpus.held_out["test"]
        read_corpora([corpus], {})
        read_unlabelled(corpus)
        for head in () if codec.auxiliary else codec.targets:
            if not corpus.has_dev(head):
                raise PalmError(
                    f"{corpus.file('dev')} has no labels for head {head!r}, so nothing would show "
                    f"what it loses. Give {self._flag('dev', task)}, with labels for all its heads."
                )
        return corpus

    def _files(self, task: str, run: TaskData) -> Files:
        """All but dev. Weakly labelled rows serve as text for the original to label."""
        now = replace(run, files={**run.files, **self.named[task]})
        files = {split: now.files.get(split, []) for split in ("train", "unlabelled", "test")}
        if "unlabelled" not in self.named[task]:
            files["unlabelled"] = [*files["unlabelled"], *now.files.get("weak", ())]
        files = {split: names for split, names in files.items() if names}
        for split in ("train", "unlabelled"):
            for gone in [file for file in files.get(split, ()) if not Path(file).exists()]:
                raise PalmError(f"{gone} is gone. Name its rows with {self._flag(split, task)}.")
        if not files.keys() & {"train", "unlabelled"}:
            raise PalmError(
                f"It has no rows to learn from, as {run.absent}. "
                f"Give {self._flag('train', task)} or {self._flag('unlabelled', task)}."
            )
        if lost := now.missing("test"):
            log.warning(f"{lost} is gone, so the new model will have no test scores for {task!r}.")
            del files["test"]
        if "train" in files and "train" not in self.named[task] and not run.is_same("train"):
            log.warning(f"{Split(files['train'])} has changed, and is learned from as it is now.")
        return files

    def _dev_rows(self, task: str, run: TaskData, codec: Codec) -> list[Row]:
        named = self.named[task]
        fix = f"Give {self._flag('dev', task)}, with labelled rows that it was not trained on."
        try:
            file = named.get("dev")
            rows = list(Split(file).rows(codec.reader)) if file else run.dev_rows(codec)
        except UnknownRowsError as error:
            if codec.auxiliary:
                return []
            raise PalmError(f"Its dev rows are not known, as {error}. {fix}") from None
        left = rows
        if "dev" in named and (trained := run.training_data(codec)):
            left = unseen(left, trained.rows("train"), codec)
        if "train" in named and not run.is_same("train", named["train"]):
            left = unseen(left, Split(named["train"]).rows(codec.reader), codec)
        if not left:
            raise PalmError(f"It has no dev rows but those that it learns from. {fix}")
        if count := len(rows) - len(left):
            log.warning(f"Task {task!r}: dev rows left out, as it learns from them too: {count:,}")
        return left

    def _flag(self, split: str, task: str) -> str:
        return f"--{split} FILE" if len(self.named) == 1 else f"--{split} {task}=FILE"


def _task_and_files(split: str, value: str, tasks: list[str]) -> tuple[str, list[str]]:
    task, equals, file = value.partition("=")
    if not value or (equals and not file):
        raise PalmError(f"--{split} {value!r} names no file. Give one, or leave the flag out.")
    if not equals or Path(value).exists():
        if len(tasks) > 1:
            raise PalmError(f"Give --{split} TASK={value}. The tasks are: {', '.join(tasks)}.")
        task, file = tasks[0], value
    if task not in tasks:
        raise PalmError(f"The model has no task {task!r}. {suggest(task, tasks, noun='tasks')}")
    files = Split(file).files
    if not Path(files[0]).exists():
        raise PalmError(f"The {split} data of task {task!r}, {file}, is not there.")
    return task, files

"""The rows that a model is shrunk on: its run's, or files named in their place. No Paddle."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from palm.config.loading import read_yaml
from palm.config.paths import anchor_paths
from palm.data.row import MissingColumnError
from palm.datasets.corpus import Corpus, Rules, read_corpora
from palm.datasets.split import Split
from palm.errors import PalmError, about, suggest
from palm.inference.manifest import Manifest
from palm.readers.tokenizers.tokenizer import Tokenizer
from palm.supervision.unlabelled import read_unlabelled
from palm.tools.tune.folder import StudyFolder
from palm.training.run.folder import RunFolder

log = logging.getLogger(__name__)

Named = Mapping[str, Sequence[str]]
"""For "train", "dev" or "unlabelled": files, each as `FILE` or `TASK=FILE`."""


@dataclass
class Origin:
    """How one task was trained, as far as that is known."""

    keys: dict[str, Any] = field(default_factory=dict)
    """The task's keys in its job."""
    trainer: dict[str, Any] = field(default_factory=dict)
    identity: dict[str, Any] = field(default_factory=dict)

    @property
    def batch_size(self) -> int | None:
        return self.keys.get("batch_size") or self.trainer.get("batch_size")

    def metric(self, head: str) -> str | None:
        """The one by which the run chose its model, if it named one for this head."""
        names = (name.partition(".") for name in self.trainer.get("best_metric") or ())
        return next((metric for of, _, metric in names if of == head and metric), None)


def find_origins(manifest: Manifest, named: Named) -> dict[str, Origin]:
    """By task, with files that exist and that every task has enough of."""
    found = _of_run(manifest.folder)
    origins = {task: found.get(task, Origin()) for task in manifest.tasks}
    trained_on = {task: _files(origin.keys, "train") for task, origin in origins.items()}
    for split, values in named.items():
        for task, files in _by_task(split, values, list(origins)).items():
            origins[task].keys[split] = files[0] if split == "unlabelled" else files
            if split == "dev":
                origins[task].identity.pop("dev", None)
    for task, origin in origins.items():
        flag = "FILE" if len(origins) == 1 else f"{task}=FILE"
        _check_files(task, origin.keys, flag)
        source = f"the model that {manifest.folder} extends" if found else manifest.folder
        why = "its run names none" if task in found else f"{source} is in no job's run"
        if not origin.keys.get("train") and not origin.keys.get("unlabelled"):
            raise PalmError(
                f"Task {task!r} has no rows to learn from, as {why}. "
                f"Give --train {flag} or --unlabelled {flag}."
            )
        if not origin.keys.get("dev") and not manifest.tasks[task]["auxiliary"]:
            raise PalmError(
                f"Task {task!r} has no dev rows to be judged on, as {why}. "
                f"Give --dev {flag}, with labelled rows that the model was not trained on."
            )
        _warn_of_changes(task, origin)
        _check_overlaps(task, origin.keys, trained_on[task], flag)
    return origins


def read_rows(
    manifest: Manifest, origins: Mapping[str, Origin], tokenizer: Tokenizer | None = None
) -> dict[str, Corpus]:
    """Each task's files, as the model's own readers and targets read them."""
    corpora = {}
    for task, codec in manifest.codecs(tokenizer).items():
        keys = origins[task].keys
        share = keys["dev"] if isinstance(keys.get("dev"), float) else None
        splits = ("train", "test", "unlabelled", *["dev"] * (not share))
        files = {split: Split(keys[split]) for split in splits if keys.get(split)}
        corpora[task] = corpus = Corpus(
            codec.reader, dict(codec.targets), files, rules=Rules(fits_spans=False)
        )
        if share:
            corpus.dev_share, corpus.stratify = share, keys.get("stratify")
        with about(f"Task {task!r}"):
            try:
                read_corpora([corpus], {})
                read_unlabelled(corpus)
            except MissingColumnError as error:
                raise PalmError(error.by_renaming) from error
        for head in () if codec.auxiliary else codec.targets:
            if not corpus.has_dev(head):
                raise PalmError(
                    f"{corpus.file('dev')} has no labels for head {head!r}, so nothing would show "
                    f"what it loses. Give --dev {task}=FILE, with labels for all of its heads."
                )
    return corpora


def _of_run(model: Path, seen: frozenset[Path] = frozenset()) -> dict[str, Origin]:
    """The job is read as plain data, so that none of the code that it names is run."""
    run = RunFolder(model.absolute().parent)
    if model.name != run.model.name or not run.job.is_file() or run.path in seen:
        return {}
    began = run.began_with()
    if not began and not StudyFolder(run.path.parent).terms.is_file():
        return {}
    job, _ = read_yaml(run.job)
    try:
        anchor_paths(job, lambda _: run.path)
        own = {
            task: Origin(
                dict(keys), dict(job.get("trainer") or {}), began["tasks"][task] if began else {}
            )
            for task, keys in job["tasks"].items()
        }
        earlier = (job.get("extend") or {}).get("model")
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise PalmError(
            f"{run.job} is not as its run wrote it ({error!r}). Undo the change, or copy the model "
            "folder elsewhere and give --train and --dev."
        ) from error
    carried = Manifest.find(earlier) if earlier else None
    return (_of_run(carried.folder, seen | {run.path}) if carried else {}) | own


def _by_task(split: str, values: Sequence[str], tasks: list[str]) -> dict[str, list[str]]:
    files: dict[str, list[str]] = {}
    for value in values:
        task, equals, file = value.partition("=")
        if not value or (equals and not file):
            raise PalmError(f"--{split} {value!r} names no file. Give one, or leave the flag out.")
        if not equals or Path(value).exists():
            if len(tasks) > 1:
                raise PalmError(f"Give --{split} TASK={value}. The tasks are: {', '.join(tasks)}.")
            task, file = tasks[0], value
        if task not in tasks:
            raise PalmError(f"The model has no task {task!r}. {suggest(task, tasks, noun='tasks')}")
        if split == "unlabelled" and task in files:
            raise PalmError(f"Task {task!r} takes one --unlabelled file. Join them.")
        files.setdefault(task, []).append(file)
    return files


def _files(keys: Mapping[str, Any], split: str) -> set[Path]:
    named = keys.get(split)
    files = Split(named).files if named and not isinstance(named, float) else []
    return {Path(file).resolve() for file in files}


def _check_files(task: str, keys: dict[str, Any], flag: str) -> None:
    for split in ("train", "dev", "unlabelled", "test"):
        if gone := min((file for file in _files(keys, split) if not file.exists()), default=None):
            fact = f"The {split} data of task {task!r}, {gone}, is not there."
            if split != "test":
                raise PalmError(f"{fact} Name it with --{split} {flag}.")
            log.warning(f"{fact} The new model will have no test scores for it.")
            keys["test"] = None


def _check_overlaps(task: str, keys: dict[str, Any], trained_on: set[Path], flag: str) -> None:
    """A cut model learns to agree with the original on all that it reads, labelled or not."""
    train, dev, unlabelled = (_files(keys, split) for split in ("train", "dev", "unlabelled"))
    is_share = isinstance(keys.get("dev"), float)
    for file in sorted(train & unlabelled if is_share else dev & (trained_on | train | unlabelled)):
        log.warning(
            f"Task {task!r} is judged on rows of {file}, which it also learns from, so dev will "
            f"hide what it loses. Give --dev {flag}, with other rows."
        )
    if _files(keys, "test") & (train | dev | unlabelled):
        log.warning(f"The test rows of task {task!r} take part here, so they are not scored.")
        keys["test"] = None


def _warn_of_changes(task: str, origin: Origin) -> None:
    for split in ("train", "dev"):
        began, named = origin.identity.get(split), origin.keys.get(split)
        if not isinstance(began, dict) or not named or isinstance(named, float):
            continue
        if Split(named).content() != began["content"]:
            seen = split == "train" and isinstance(origin.keys.get("dev"), float)
            log.warning(
                f"{Split(named)} is not the {split} data that task {task!r} had in its run, and is "
                "used as it is now."
                + " Other rows are held out of it, which the model may have learned: give --dev."
                * seen
            )

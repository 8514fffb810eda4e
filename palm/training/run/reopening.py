"""A saved model with the data that its run had, for the tools that go on from it. No Paddle.

The run's `job.yaml` says where the files were, and the checksums in its `run.json` whether they
are still those files. The job is read as plain data, so that none of the code that it names is run.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from safetensors import safe_open

from palm.config.loading import read_yaml
from palm.config.paths import anchor_paths
from palm.data.row import Row
from palm.datasets.codec import Codec
from palm.datasets.corpus import Corpus, Rules
from palm.datasets.duplicates import row_key
from palm.datasets.holding_out import has_labels
from palm.datasets.split import Split
from palm.errors import PalmError
from palm.inference.manifest import Manifest
from palm.training.run.folder import RunFolder

_SPLITS = ("train", "dev", "test", "unlabelled", "weak")


class UnknownRowsError(PalmError):
    """Rows that a run had cannot be told from others. The message is a clause that says why."""


@dataclass(frozen=True)
class TaskData:
    """Where one task's rows were, how they were divided, and how they were trained on.

    Args:
        files: By split. They may have changed or gone since.
        checksums: Of `train` and `dev`, as the run read them.
        absent: Why it has no files for a split.
        dev_count: How many dev rows the run scored.
    """

    files: Mapping[str, list[str]] = field(default_factory=dict)
    checksums: Mapping[str, list[str]] = field(default_factory=dict)
    absent: str = "its run names none"
    dev_count: int | None = None
    dev_share: float | None = None
    stratify: Sequence[str] | None = None
    split_by: str | None = None
    rules: Rules = field(default_factory=Rules)
    batch_size: int | None = None
    learning_rate: float | None = None
    layer_decay: float = 1.0
    best_metric: Sequence[str] = ()

    def missing(self, split: str) -> str | None:
        return next((file for file in self.files.get(split, ()) if not Path(file).exists()), None)

    def is_same(self, split: str, files: Sequence[str] | None = None) -> bool:
        """Whether some files, by default the run's own, hold what the run read."""
        files = files or self.files.get(split)
        if not files or not all(Path(file).exists() for file in files):
            return False
        return Split(files).content() == self.checksums.get(split)

    def training_data(self, codec: Codec) -> Corpus | None:
        """The training file with the run's share held out, not yet encoded; None if it changed."""
        if not self.is_same("train"):
            return None
        keys = {key: getattr(self, key) for key in ("dev_share", "stratify", "split_by", "rules")}
        corpus = Corpus(codec.reader, dict(codec.targets), {"train": self.files["train"]}, **keys)
        corpus.split()
        return corpus

    def dev_rows(self, codec: Codec) -> list[Row]:
        """The run's own, less any that it trained on. Raises `UnknownRowsError`."""
        source = "train" if self.dev_share else "dev"
        if source not in self.files:
            raise UnknownRowsError(self.absent)
        if not self.is_same(source):
            gone = self.missing(source)
            fact = f"{gone} is gone" if gone else f"{Split(self.files[source])} has changed"
            raise UnknownRowsError(fact + ", of which they were a share" * bool(self.dev_share))
        trained = self.training_data(codec)
        if trained and self.dev_share:
            rows = list(trained.rows("dev"))
        else:
            rows = list(Split(self.files["dev"]).rows(codec.reader))
        if trained:
            # A job may name its training file as `dev`, and its run has warned of that.
            return unseen(rows, trained.rows("train"), codec) or rows
        if self.dev_count not in (None, len(rows)):
            raise UnknownRowsError("some were trained on, and the training file has changed")
        return rows


def unseen(
    rows: Iterable[Row], seen: Iterable[Row], codec: Codec, theirs: Codec | None = None
) -> list[Row]:
    """Those that are no near-duplicates of a labelled row among the `seen`.

    Args:
        theirs: What reads the `seen`, if they are another task's.
    """
    keyed, theirs = [(row_key(row, codec.reader), row) for row in rows], theirs or codec
    left = {key for key, _ in keyed}
    left.difference_update(row_key(r, theirs.reader) for r in seen if has_labels(r, theirs.targets))
    return [row for key, row in keyed if key in left]


def reopen(manifest: Manifest, *, seen: Collection[str] = ()) -> dict[str, TaskData]:
    """For each of a model's tasks. One that `extend` carried over has its own run's data."""
    run = _run_of(manifest)
    began = run and run.began_with()
    if not (run and began):
        why = f"{manifest.folder} is not the model of a job's finished run"
        return dict.fromkeys(manifest.tasks, TaskData(absent=why))
    job, _ = read_yaml(run.job)
    try:
        anchor_paths(job, lambda _: run.path)
        own = {}
        for name, keys in job["tasks"].items():
            task, trainer = began["tasks"][name], began["trainer"]
            named = [s for s in _SPLITS if keys.get(s) and not isinstance(keys[s], float)]
            own[name] = TaskData(
                {split: Split(keys[split]).files for split in named},
                {s: task[s]["content"] for s in _SPLITS if isinstance(task.get(s), dict)},
                dev_count=manifest.provenance.rows.get(name, {}).get("dev"),
                dev_share=task["dev"] if isinstance(task.get("dev"), float) else None,
                stratify=task.get("stratify"),
                split_by=task.get("split_by"),
                rules=Rules(**began["rules"]),
                batch_size=task.get("batch_size") or trainer["batch_size"],
                learning_rate=trainer["learning_rate"],
                layer_decay=trainer["layer_decay"],
                best_metric=trainer["best_metric"] or (),
            )
        extended = (job.get("extend") or {}).get("model")
    except (KeyError, TypeError, ValueError, AttributeError):
        return dict.fromkeys(manifest.tasks, TaskData(absent=f"{run.job} has been edited"))
    carried = [task for task in manifest.tasks if task not in own]
    own |= _carried(manifest, carried, extended, {*seen, manifest.checksum}) if carried else {}
    return {task: own[task] for task in manifest.tasks}


def _run_of(manifest: Manifest) -> RunFolder | None:
    """The run around the model or, in a tuning study, the trial that it is a copy of."""
    around = manifest.folder.absolute().parent
    for run in map(RunFolder, [around, *sorted(around.glob("trials/*"))]):
        # A run that is being replaced has no results, while its old model is still there.
        results = run.finished() if run.job.is_file() else None
        if results and results.get("model_step") == manifest.step:
            dev = results.get("dev", {})
            if all(dev.get(head, own) == own for head, own in manifest.dev_scores().items()):
                return run
    return None


def _carried(
    manifest: Manifest, tasks: Sequence[str], extended: str | None, seen: Collection[str]
) -> dict[str, TaskData]:
    unknown = TaskData(absent=f"the model that {manifest.folder} extends is gone or has changed")
    earlier = Manifest.find(extended) if extended else None
    if earlier is None or earlier.kind != "model" or earlier.checksum in seen:
        return dict.fromkeys(tasks, unknown)
    theirs = reopen(earlier, seen=seen)
    return {
        task: theirs[task] if task in theirs and _same_weights(manifest, earlier, task) else unknown
        for task in tasks
    }


def _same_weights(model: Manifest, earlier: Manifest, task: str) -> bool:
    """`extend` freezes all that a carried task reads, so any difference shows another model."""
    heads = (saved.share or head for head, saved in earlier.tasks[task].heads.items())
    scopes = ("backbone.", f"private.{task}.", *(f"heads.{head}." for head in heads))
    earlier.verify()
    ours, theirs = (safe_open(one.file("model.safetensors"), "np") for one in (model, earlier))
    names = {name for name in theirs.keys() if name.startswith(scopes)}  # noqa: SIM118
    return names <= set(ours.keys()) and all(
        np.array_equal(ours.get_tensor(name), theirs.get_tensor(name)) for name in names
    )

"""A bundle's scores beside its model's, on dev data."""

import logging
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, TypedDict

from palm.data.row import Row
from palm.data.similar_warnings import warn
from palm.errors import PalmError, each_once, filtered, suggest
from palm.inference.differences import Reference
from palm.inference.manifest import Manifest
from palm.inference.predictor import Predictor
from palm.training.run.reopening import UnknownRowsError, reopen, unseen

log = logging.getLogger(__name__)

DevFiles = Mapping[Any, str | os.PathLike[str] | list[Row]]
"""Labelled files or rows by task. The key None stands for whichever tasks can read the file."""

_NOTABLE_DROP = 1
"""In points."""


class Change(TypedDict):
    model: float
    bundle: float
    change: float


Changes = dict[str, dict[str, Change]]
"""By head and metric."""


def check_dev_files(dev: DevFiles, tasks: Collection[str]) -> None:
    for task, file in dev.items():
        if task is not None and task not in tasks:
            hint = suggest(task, tasks, noun="tasks")
            raise PalmError(f"The bundle will have no task {task!r} to score. {hint}")
        if not isinstance(file, list) and not Path(file).exists():
            raise PalmError(f"The dev file {file} does not exist.")


def dev_files_of_run(manifest: Manifest, tasks: Collection[str]) -> dict[str, list[Row]]:
    """The dev rows of those tasks for which they are still known."""
    dev, runs, codecs = {}, reopen(manifest), manifest.codecs()
    for task in tasks:
        try:
            dev[task] = runs[task].dev_rows(codecs[task])
        except UnknownRowsError as error:
            log.warning(f"Task {task!r} is not scored: its dev rows are not known, as {error}.")
    for other, codec in codecs.items():
        scored = [task for task in dev if task != other]
        has_labels = any(target.label for target in codec.targets.values())
        # As in the run, a text's labels for one task can give away its labels for another.
        if scored and has_labels and (trained := runs[other].training_data(codec)):
            for task in scored:
                left = unseen(dev[task], trained.rows("train"), codecs[task], codec)
                dev[task] = left or dev[task]
    return dev


def compare_scores(model: Predictor, bundle: Predictor, dev: DevFiles) -> Changes:
    changes: Changes = {}
    for task, file in dev.items():
        # Both predictors read the same file, and find the same faults in it.
        with filtered(warn.__module__, each_once()):
            before, after = (one.score(file, task, keep=()) for one in (model, bundle))
        for head, scored in after.items():
            old, new = before[head].metrics(), scored.metrics()
            changes[head] = {
                metric: Change(model=score, bundle=new[metric], change=new[metric] - score)
                for metric, score in old.items()
            }
            reference = Reference(before[head], metric := scored.target.metric)
            if metric in old and (drop := reference.drop(new[metric])) > _NOTABLE_DROP:
                margin = reference.margin(scored) / reference.point
                log.warning(
                    f"Head {head!r} loses {drop:.1f} ± {margin:.1f} points of {metric} on dev data."
                )
    heads = [head for codec in bundle.codecs.values() for head in codec.targets]
    if unscored := ", ".join(head for head in heads if head not in changes):
        log.warning(f"The change in score is unknown for: {unscored}. Give dev data with --dev.")
    return changes

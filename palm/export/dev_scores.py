"""A bundle's scores beside its model's, on dev data."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from palm.data.row import Row
from palm.datasets.corpus import Corpus
from palm.errors import PalmError, each_once, filtered, suggest
from palm.inference.manifest import Manifest
from palm.inference.predictor import Predictor

log = logging.getLogger(__name__)

DevFiles = Mapping[Any, str | os.PathLike[str] | list[Row]]
"""Labelled files or rows by task. The key None stands for whichever tasks can read the file."""

_NOTABLE_LOSS = 0.01


def check_dev_files(dev: DevFiles, tasks: Mapping[str, Any]) -> None:
    for task, file in dev.items():
        if task is not None and task not in tasks:
            hint = suggest(task, tasks, noun="tasks")
            raise PalmError(f"The bundle will have no task {task!r} to score. {hint}")
        if not isinstance(file, list) and not Path(file).exists():
            raise PalmError(f"The dev file {file} does not exist.")


def dev_files_of_run(manifest: Manifest, tasks: Mapping[str, Any]) -> DevFiles:
    """The job is read as plain data, so that no code which it names is imported."""
    job = manifest.folder.resolve().parent / "job.yaml"
    try:
        written = yaml.safe_load(job.read_text(encoding="utf-8"))["tasks"]
        named = {task: written[task].get("dev") for task in tasks if task in written}
        shares = {task: share for task, share in named.items() if type(share) is float}
        named |= {task: written[task]["train"] for task in shares}
        files = {
            task: [job.parent / name for name in ([names] if type(names) is str else names)]
            for task, names in named.items()
            if names
        }
    except (OSError, ValueError, yaml.YAMLError, KeyError, TypeError, AttributeError):
        return {}
    dev: dict[str, Path | list[Row]] = {}
    for task, own in files.items():
        if gone := [file for file in own if not file.exists()]:
            log.warning("The dev file of task %r, %s, is gone.", task, gone[0])
        elif len(own) == 1 and task not in shares:
            dev[task] = own[0]
        else:
            codec, split = manifest.codecs()[task], "train" if task in shares else "dev"
            corpus = Corpus(codec.reader, dict(codec.targets), {split: own})
            corpus.dev_share, corpus.stratify = shares.get(task), written[task].get("stratify")
            corpus.split()
            dev[task] = list(corpus.rows("dev"))
    return dev


def compare_scores(model: Predictor, bundle: Predictor, dev: DevFiles) -> dict[str, Any]:
    """For each head and metric: the model's score, the bundle's, and the change."""
    compared: dict[str, Any] = {}
    for task, file in dev.items():
        # Both predictors read the same file, and find the same faults in it.
        with filtered(Predictor.__module__, each_once()):
            before, after = model.evaluate(file, task), bundle.evaluate(file, task)
        for head, scores in after.items():
            compared[head] = {
                metric: {"model": old, "bundle": scores[metric], "change": scores[metric] - old}
                for metric, old in before[head].items()
            }
    targets = {head: t for codec in bundle.codecs.values() for head, t in codec.targets.items()}
    for head, scores in compared.items():
        metric = targets[head].metric
        if metric in scores and (change := scores[metric]["change"]) < -_NOTABLE_LOSS:
            log.warning("Head %r loses %.1f points of %s on dev data.", head, -100 * change, metric)
    if unscored := [head for head in targets if head not in compared]:
        log.warning(
            "No dev data, so the change in score is unknown for: %s. Give some with --dev.",
            ", ".join(unscored),
        )
    return compared

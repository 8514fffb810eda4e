"""Giving each hurt task more private layers, until no head is below its baseline on dev."""

import logging
import math
import shutil
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from palm.config.loading import dump_yaml, read_yaml
from palm.errors import PalmError
from palm.files.cards import CARD
from palm.files.folders import write_text, writing_folder
from palm.inference.manifest import Manifest
from palm.model.private import can_branch
from palm.tools.compare.costs import time_answers
from palm.tools.compare.design import Design
from palm.tools.compare.trials import Trial
from palm.training.callbacks.callback import Callback

log = logging.getLogger(__name__)

TOLERANCE = 0.01


def check_mendable(design: Design) -> None:
    if not can_branch(design.trainer.model.backbone):
        raise PalmError("--mend adds private layers, which need palm's own encoder. Remove it.")
    for head in [head for head in design.splits if not design.rows(head, "dev")]:
        raise PalmError(
            f"--mend judges on dev, and head {head!r} has none. Add `dev: 0.2` to its task."
        )


def mend(design: Design, callbacks: Sequence[Callback]) -> dict[str, Any]:
    """The `mended` part of a comparison whose runs are done. Its job and model are written."""
    depth = len(design.trainer.model.backbone.layers)
    counts = {name: task.private_layers or 0 for name, task in design.job.tasks.items()}
    alone = {head: _dev_score(design, head, trials) for head, trials in design.alone.items()}
    while True:
        trials = _train(design, counts, callbacks)
        scores = {head: _dev_score(design, head, trials) for head in alone}
        hurt = [
            head for head in alone if _loss(design, head, alone[head], scores[head]) > TOLERANCE
        ]
        tasks = [name for name, task in design.job.tasks.items() if task.heads.keys() & hurt]
        more = {name: min(counts[name] + math.ceil(depth / 3), depth) for name in tasks}
        if more.items() <= counts.items():
            break
        counts |= more
    for head in hurt:
        log.warning(
            f"Head {head!r} is still below its baseline with an encoder that no other task trains. "
            "What it shares with other heads holds it back: give it a task of its own."
        )
    _publish(design, trials[0])
    sides = {"joint": design.joint[0], "mended": trials[0]}
    return {
        "private_layers": counts,
        "heads": {h: {"alone": alone[h], "mended": scores[h], "hurt": h in hurt} for h in alone},
        "costs": {
            side: {
                "parameters": trial.record["parameters"],
                "predict_seconds": time_answers(trial, design.corpora),
            }
            for side, trial in sides.items()
        },
    }


def _train(design: Design, counts: Mapping[str, int], callbacks: Sequence[Callback]) -> list[Trial]:
    """With its last weights: dev judges here, so it must not also choose."""
    job = design.job.model_copy(deep=True)
    job.trainer.keep_model = "last"
    for name, count in counts.items():
        job.tasks[name].private_layers = count
    if job.model_dump() == design.job.model_dump():
        return design.joint
    trials = design.trials_of("private-" + "-".join(map(str, counts.values())), job)
    for trial in [trial for trial in trials if not trial.is_done]:
        log.info(f"Mending: {trial.name}")
        trial.train(callbacks)
    return trials


def _dev_score(design: Design, head: str, trials: Sequence[Trial]) -> float:
    """The mean over the seeds, at the last update."""
    lasts = ([record for record in t.run.records() if "dev" in record][-1] for t in trials)
    return fmean(last["dev"][head][design.metric(head)] for last in lasts)


def _loss(design: Design, head: str, alone: float, joint: float) -> float:
    """In points or, for an error that has its own unit, as a share."""
    if design.trainer.model.heads[head].target.lower_is_better(design.metric(head)):
        return (joint - alone) / (abs(alone) or 1)
    return alone - joint


def _publish(design: Design, trial: Trial) -> None:
    job, _ = read_yaml(trial.run.job)
    job["output"], job["trainer"]["affinity"] = design.job.output, False
    with writing_folder(design.folder / "mended" / "model") as draft:
        for name in Manifest.open(trial.run.model, allow_plugins=True).files:
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(trial.run.model / name, draft / name)
        if (trial.run.model / CARD).is_file():
            shutil.copyfile(trial.run.model / CARD, draft / CARD)
    write_text(design.folder / "mended" / "job.yaml", dump_yaml(job))

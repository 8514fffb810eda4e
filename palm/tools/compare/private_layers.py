"""`--mend`: more private layers for each hurt task, until no head is below its baseline."""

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
from palm.inference.differences import points_lost
from palm.inference.manifest import Manifest
from palm.model.private import can_branch
from palm.tools.compare.costs import time_answers
from palm.tools.compare.design import Design
from palm.tools.compare.trials import Trial
from palm.training.callbacks.callback import Callback

log = logging.getLogger(__name__)

_MOST_POINTS = 1
"""A head that loses more on dev is hurt."""


def check_possible(design: Design) -> None:
    if not can_branch(design.trainer.model.backbone):
        raise PalmError("--mend adds private layers, which need palm's own encoder. Remove it.")
    for head in [head for head in design.splits if not design.rows(head, "dev")]:
        raise PalmError(
            f"--mend judges on dev, and head {head!r} has none. Add `dev: 0.2` to its task."
        )


def search(design: Design, callbacks: Sequence[Callback]) -> dict[str, Any]:
    """The `mended` part of a comparison whose runs are done. Its job and model are written."""
    depth = len(design.trainer.model.backbone.layers)
    counts = {name: task.private_layers or 0 for name, task in design.job.tasks.items()}
    alone = {head: _dev_score(design, head, trials) for head, trials in design.alone.items()}
    while True:
        trials = _train(design, counts, callbacks)
        scores = {head: _dev_score(design, head, trials) for head in alone}
        drops = {
            head: points_lost(score, scores[head], lower_is_better=design.lower_is_better(head))
            for head, score in alone.items()
        }
        hurt = [head for head, drop in drops.items() if drop > _MOST_POINTS]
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
    saved = Manifest.open(trials[0].run.model, allow_plugins=True).tasks
    sides = {"joint": design.joint[0], "mended": trials[0]}
    return {
        # A run that merges encoders may have added some by itself.
        "private_layers": {name: max(n, saved[name].private_layers) for name, n in counts.items()},
        "heads": {h: {"alone": alone[h], "mended": scores[h], "hurt": h in hurt} for h in alone},
        "costs": {
            side: {
                "parameters": trial.record.parameters,
                "predict_seconds": time_answers(trial, design.corpora),
            }
            for side, trial in sides.items()
        },
    }


def _train(design: Design, counts: Mapping[str, int], callbacks: Sequence[Callback]) -> list[Trial]:
    """With its last weights: dev judges here, so it must not also choose."""
    job = design.job.model_copy(deep=True)
    job.trainer.keep_model = "last"
    if len(design.trainer.model.backbone.layers) in counts.values():
        # Only with no merged stage does a whole private encoder train exactly as it would alone.
        job.trainer.merge_encoders = False
    for name, count in counts.items():
        job.tasks[name].private_layers = count
    if job.model_dump() == design.job.model_dump():
        return design.joint
    trials = design.trials_of("private-" + "-".join(map(str, counts.values())), job)
    for trial in [trial for trial in trials if not trial.is_done]:
        log.info(f"With more private layers: {trial.name}")
        trial.train(callbacks)
    return trials


def _dev_score(design: Design, head: str, trials: Sequence[Trial]) -> float:
    """The mean over the seeds, at the last update."""
    lasts = ([record for record in t.run.records() if "dev" in record][-1] for t in trials)
    return fmean(last["dev"][head][design.metric(head)] for last in lasts)


def _publish(design: Design, trial: Trial) -> None:
    job, _ = read_yaml(trial.run.job)
    job["output"] = design.job.output
    with writing_folder(design.folder / "mended" / "model") as draft:
        for name in Manifest.open(trial.run.model, allow_plugins=True).files:
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(trial.run.model / name, draft / name)
        if (trial.run.model / CARD).is_file():
            shutil.copyfile(trial.run.model / CARD, draft / CARD)
    write_text(design.folder / "mended" / "job.yaml", dump_yaml(job))

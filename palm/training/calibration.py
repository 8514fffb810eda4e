"""Fitting each head's scores and thresholds to its dev rows."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from palm.data.similar_warnings import merge_similar
from palm.errors import PalmError
from palm.heads.head import Start
from palm.targets import Classes
from palm.targets.confidence import UNCALIBRATED
from palm.targets.protocols import Calibrates, NeedsDevRows, offers
from palm.training.callbacks.callback import Training
from palm.training.evaluation import dev_outputs
from palm.training.task import Task

log = logging.getLogger(__name__)


def prepare_calibration(trainer: Training) -> None:
    """Refuse what will never be fitted, and let targets answer as they would with no dev rows."""
    fitted = set()
    for task, targets in _to_calibrate(trainer):
        for head, target in targets.items():
            target.calibrate([])
            if task.corpus.has_dev(head):
                fitted.add(head)
    for task in trainer.tasks.values():
        for head, target in task.corpus.targets.items():
            if offers(target, NeedsDevRows) and head not in fitted:
                raise PalmError(
                    f"Head {head!r}: `{target.unfitted}` is fitted as a run ends, which takes "
                    "labelled dev rows, `trainer.calibrate: true` and, for a kept head, training "
                    "rows. Give it those, or set a fixed threshold."
                )


def fit_thresholds(trainer: Training) -> None:
    """For an evaluation in mid-run: calibrate wherever that changes answers or the metric."""
    by_scores = trainer.settings.best_metric or ()
    for task, targets in _to_calibrate(trainer):
        deciding = {
            head: target
            for head, target in targets.items()
            if hasattr(target, "threshold")
            or offers(target, NeedsDevRows)
            or f"{head}.calibration_error" in by_scores
        }
        if deciding and "dev" in task.corpus.held_out and task.corpus.rules.calibrates_dev:
            dev = dev_outputs(trainer.learner, trainer.recipe, task)
            for head, target in deciding.items():
                # The final calibration says what is wrong with a plug-in.
                with suppress(LookupError, TypeError, ValueError):
                    target.calibrate(dev[head])


def calibrate(trainer: Training) -> bool:
    """Every worker calls it, and all fit the same. False if there is nothing to calibrate."""
    work, said = list(_to_calibrate(trainer)), list[str]()
    for task, targets in work:
        dev = (
            dev_outputs(trainer.learner, trainer.recipe, task)
            if "dev" in task.corpus.held_out
            else {}
        )
        for head, target in targets.items():
            try:
                warnings = target.calibrate(dev.get(head, []))
            except (LookupError, TypeError, ValueError) as error:
                # A plug-in may extend a built-in target and read other outputs.
                warnings = [f"cannot be calibrated: {error!r}"]
            if warnings == [UNCALIBRATED]:
                warnings = [f"{UNCALIBRATED} {_way_to_dev_rows(task, head)}"]
            said += [] if task.options.auxiliary else [f"Head {head!r} {one}" for one in warnings]
    said += _unchecked_promises(trainer)
    for warning in merge_similar(said):
        log.warning(warning)
    return bool(work)


def _way_to_dev_rows(task: Task, head: str) -> str:
    train, has_dev = task.corpus.train, "dev" in task.corpus.held_out
    if train and train.labelled[head] and not has_dev:
        return "`dev: 0.2` holds out some."
    return "Give its task a `dev` file with its labels."


def _unchecked_promises(trainer: Training) -> Iterator[str]:
    """Of heads that keep an earlier threshold for `abstain`, though their scores have changed."""
    for task in trainer.tasks.values():
        for head, target in task.corpus.targets.items():
            trains = trainer.recipe.quotas[task.name]
            changed = head in trainer.recipe.unjudged if trains else _loses_labels(trainer, head)
            if changed and "abstain_below" in target.calibration:
                yield (
                    f"Head {head!r} has changed, but abstains at its earlier threshold, so "
                    "`abstain.accuracy` is no longer promised. To fit it again, train with dev "
                    "rows of all its labels."
                )


def _loses_labels(trainer: Training, head: str) -> bool:
    """Whether `rename` drops or merges some of a kept head's labels. New names change no score."""
    earlier, target = trainer.recipe.earlier, trainer.model.heads[head].target
    if not (earlier and head in earlier.kept and isinstance(target, Classes)):
        return False
    before = earlier.manifest.heads()[earlier.kept[head]].target.options.get("labels", ())
    return len(target.labels) < len(before)


def _to_calibrate(trainer: Training) -> Iterator[tuple[Task, dict[str, Any]]]:
    """A kept head stays as it was if it learns nothing, or if dev lacks most of its labels."""
    for task in trainer.tasks.values() if trainer.settings.calibrate else ():
        recipe = trainer.recipe
        kept = {head for head in task.heads if recipe.starts[head] is Start.KEPT}
        as_before = recipe.unjudged if recipe.quotas[task.name] else kept
        targets = {
            head: target
            for head, target in task.corpus.targets.items()
            if offers(target, Calibrates) and head not in as_before
        }
        if targets:
            yield task, targets

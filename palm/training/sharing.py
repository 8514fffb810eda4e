"""Which layers the tasks share, and whether they get there by merging their own encoders."""

import math
from collections.abc import Mapping

from palm.config.schema import TaskOptions
from palm.config.settings import Settings
from palm.errors import PalmError
from palm.model.private import can_branch
from palm.training.facts import Facts
from palm.training.optim.groups import is_frozen
from palm.training.task import Task


def choose_sharing(settings: Settings, options: Mapping[str, TaskOptions], facts: Facts) -> None:
    """Fill in `merge_encoders` and each task's `private_layers`, where they are open."""
    trains = bool(facts.trained) and settings.steps != 0
    branches = facts.pretrained and trains and _can_train_copies(facts, settings)
    if settings.merge_encoders is None:
        is_left_open = not _asks_for_joint_training(settings, options)
        settings.merge_encoders = branches and is_left_open and _share_a_pass(facts)
    for name, own in options.items():
        if own.private_layers is None:
            task = facts.tasks[name]
            count = _private_layers(task, facts, settings) if branches else 0
            own.private_layers = max(count, facts.had_layers(task))


def _can_train_copies(facts: Facts, settings: Settings) -> bool:
    """Copies of frozen layers would be frozen too, unless `extend` is what froze them."""
    if not can_branch(facts.backbone):
        return False
    last = f"layers.{facts.depth - 1}."
    top = [(name, p) for name, p in facts.backbone.named_parameters() if name.startswith(last)]
    return bool(facts.fixed) or not all(
        is_frozen(f"backbone.{name}", parameter, settings.groups) for name, parameter in top
    )


def _asks_for_joint_training(settings: Settings, options: Mapping[str, TaskOptions]) -> bool:
    """PCGrad acts only while layers are shared, and `patience` could not shorten a merged stage."""
    patterns = (pattern for group in settings.groups for pattern in group.match)
    return (
        bool(settings.pcgrad or settings.patience)
        or any(own.private_layers is not None for own in options.values())
        or any(pattern.startswith("private") for pattern in patterns)
    )


def _share_a_pass(facts: Facts) -> bool:
    """Whether several new tasks of single texts are to be answered, and none is kept."""
    answered = [task for task in facts.tasks.values() if not task.options.auxiliary]
    singles = [task for task in answered if not task.corpus.reader.joined_pair]
    return len(singles) > 1 and not (facts.kept or facts.extends)


def check_merging(settings: Settings, facts: Facts) -> None:
    trains = len(facts.tasks) > 1 and settings.steps != 0
    is_new = not (facts.kept or facts.extends)
    if settings.merge_encoders and not (trains and is_new and can_branch(facts.backbone)):
        raise PalmError(
            "trainer.merge_encoders needs several tasks that train on palm's own encoder, and no "
            "head from an earlier model. Remove it."
        )


def _private_layers(task: Task, facts: Facts, settings: Settings) -> int:
    tasks, depth = facts.tasks.values(), facts.depth
    others = [other for other in tasks if other is not task]
    extending = bool(facts.fixed)
    if task.heads.keys() & facts.kept.keys() and (extending or facts.extends):
        # It trains the layers that are its own already, and gets some only if it has none.
        shares_all = any(not facts.had_layers(other) for other in facts.fixed)
        needs_own = shares_all and task not in facts.fixed and not facts.had_layers(task)
        return max(depth // 3, 1) if needs_own else 0
    # An auxiliary task is there to be shared with, so it alone is no reason for any.
    if not extending and sum(not one.options.auxiliary for one in tasks) < 2:
        return 0
    # A pair needs the lower layers changed too, and shares no pass with single texts anyway.
    if _is_cross_encoder(task) and not all(map(_is_cross_encoder, others)):
        return max(depth - 1, 0)
    if settings.merge_encoders:
        return 0
    return math.ceil(2 * depth / 3) if extending else depth // 3


def _is_cross_encoder(task: Task) -> bool:
    return bool(task.corpus.reader.joined_pair) and not task.corpus.reader.bi_encoder

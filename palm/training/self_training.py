"""The stages that learn from weak labels and from unlabelled text.

The numbers come from `benchmarks.unlabelled`; the manual has the reasons.
"""

import math
from collections.abc import Iterator, Mapping

from palm.config.schema import TaskOptions
from palm.config.section import validate
from palm.config.settings import Settings
from palm.datasets.mixing import Plan
from palm.datasets.rows import sample
from palm.supervision.feed import Feed
from palm.supervision.sources import LargerEncoder, Material, Snapshot, Supervision, Teacher
from palm.targets import Classes, Extractions, Tags, Target, Values
from palm.targets.protocols import LearnsSoftLabels, offers
from palm.targets.words.target import WordLabels
from palm.training.recipe import Stage
from palm.training.task import Task

FEWEST_TEXTS = 50
_ROUNDS = 2
_TEXTS_A_ROUND = 3000
_TEXTS_FOR_A_LARGER_TEACHER = 20_000
_SMALL_STAGE, _MOST_PASSES = 2000, 3
"""Fewer rows are passed over more than once, unless their labels are the model's own."""
_GOLD_SHARE = 1 / 3
"""The labelled rows are repeated until they are so many for each other row."""
_MASKING = 0.15
_SHARPNESS = 2.0
_BATCH_ROWS, _BATCH_TOKENS = 32, 4096


def can_self_train(target: Target) -> bool:
    return offers(target, LearnsSoftLabels) or isinstance(target, Extractions)


def teacher_for(head: str, target: Target, larger: str | None) -> Teacher:
    """Sharpening pushes a choice among labels away from its boundaries."""
    if larger:
        return Teacher(LargerEncoder(larger), head)
    chooses = isinstance(target, Classes | Tags)
    return Teacher(Snapshot(), head, sharpness=_SHARPNESS if chooses else 1.0)


def lacking_labels(task: Task, head: str) -> int:
    """How many of a task's rows could be labelled for a head."""
    corpus = task.corpus
    blank = len(corpus.train) - corpus.train.labelled[head] if corpus.train else 0
    return blank + len(corpus.unlabelled or ())


def weak_stages(
    materials: Mapping[str, Material], settings: Settings, options: Mapping[str, TaskOptions]
) -> Iterator[Stage]:
    """Weak labels come first, so that the gold ones have the last word."""
    parts = {name: [Supervision(one.weak)] for name, one in materials.items() if one.weak}
    if parts:
        yield _stage("weak labels", parts, materials, settings, options, seed=settings.seed + 1)


def self_training_stages(
    materials: Mapping[str, Material], settings: Settings, options: Mapping[str, TaskOptions]
) -> Iterator[Stage]:
    """In each round the model labels some texts, and then learns them with tokens masked."""
    for number in range(1, _ROUNDS + 1):
        parts, seed = {}, settings.seed + 1 + number
        for name, one in materials.items():
            models = [teacher.model for teacher in one.teachers.values()]
            has_larger = any(isinstance(model, LargerEncoder) for model in models)
            # A second round helps only heads that label words. A larger teacher would not change.
            of_words = any(isinstance(t, WordLabels) for t in _targets(one))
            if not one.teachers or (number < _ROUNDS and (has_larger or not of_words)):
                continue
            most = _TEXTS_FOR_A_LARGER_TEACHER if has_larger else _TEXTS_A_ROUND
            texts = sample(one.texts, max(most, 2 * len(one.gold or ())), seed)
            # A masked text seldom changes its class, but its similarity or its score does change.
            has_value = any(isinstance(target, Values) for target in _targets(one))
            masking = 0.0 if has_larger or has_value else _MASKING
            parts[name] = [Supervision(rows, one.teachers, masking=masking) for rows in texts]
        if parts:
            yield _stage("unlabelled text", parts, materials, settings, options, seed=seed)


def _targets(material: Material) -> list[Target]:
    """Those of the heads that learn from its texts."""
    return [material.texts[0].codec.targets[head] for head in material.teachers]


def _stage(
    name: str,
    parts: Mapping[str, list[Supervision]],
    materials: Mapping[str, Material],
    settings: Settings,
    options: Mapping[str, TaskOptions],
    *,
    seed: int,
) -> Stage:
    """Every task's labelled rows take part, or the shared layers would drift away from them."""
    sizes = {task: sum(len(one.rows) for one in own) for task, own in parts.items()}
    teachers = (t for own in parts.values() for one in own for t in one.teachers.values())
    is_own = any(isinstance(teacher.model, Snapshot) for teacher in teachers)
    feeds, own_options = {}, dict.fromkeys(options, TaskOptions())
    for task, material in materials.items():
        size, own = sizes.get(task, max(sizes.values())), list(parts.get(task, ()))
        if gold := material.gold:
            own.append(Supervision(gold, repeats=max(round(_GOLD_SHARE * size / len(gold)), 1)))
        if own:
            feeds[task] = feed = Feed(own)
            passes = 1 if is_own else min(math.ceil(_SMALL_STAGE / size), _MOST_PASSES)
            # With so many rows, larger batches are quicker and learn as much.
            fitting = _BATCH_TOKENS // int(feed.dataset.window_lengths.max())
            usual = settings.batch_size_of(options[task].batch_size)
            batch_size = max(usual, min(_BATCH_ROWS, fitting))
            own_options[task] = TaskOptions(epochs=passes, batch_size=batch_size)
    rows = {task: len(feeds.get(task, ())) for task in options}
    plan = Plan(
        rows, own_options, validate(Settings, {"accumulate": settings.accumulate, "seed": seed})
    )
    return Stage(name, feeds, plan)

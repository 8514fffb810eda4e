"""The stages that learn from weak labels and from unlabelled text.

The numbers come from `benchmarks.unlabelled`; the manual has the reasons.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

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

_FEWEST_TEXTS = 50
_TEXTS, _ROUNDS_FOR_WORDS = 3000, 2
"""In all rounds together. With more, the model only comes to copy its teacher's mistakes."""
_TEXTS_FOR_A_LARGER_TEACHER = 20_000
_SMALL_STAGE, _MOST_PASSES = 2000, 3
"""Fewer rows are passed over more than once, unless their labels are the model's own."""
_GOLD_SHARE = 1 / 3
"""The labelled rows are repeated until they are so many for each other row."""
_SELF_TAUGHT_RATE = 0.4
"""At the full rate, a round often costs a trained model more than the text gives it."""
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


def texts_needed(task: Task, head: str) -> int:
    """Fewer unlabelled texts than this do not help a head."""
    train = task.corpus.train
    return max(_FEWEST_TEXTS, train.labelled[head] if train else 0)


class Round(NamedTuple):
    """The texts of one round of self-training, by task."""

    texts: dict[str, list[Supervision]]
    seed: int


@dataclass(frozen=True)
class FurtherStages:
    """Makes the stages around the `main` one, whose rows take part in each.

    Without them the shared layers would drift away from the labels, and from any saved teacher.
    The tasks that are `apart` share nothing until a merge, so they sit out the others' stages.
    """

    main: Stage
    materials: Mapping[str, Material]
    settings: Settings
    options: Mapping[str, TaskOptions]
    apart: Collection[str]

    def of_weak_labels(self) -> Iterator[Stage]:
        """They come first, so that the gold labels have the last word."""
        parts = {
            name: [Supervision(one.weak, self.main.feeds[name].supervisions[0].teachers)]
            for name, one in self.materials.items()
            if one.weak and one.gold
        }
        if parts:
            yield self._stage("weak labels", parts, self.settings.seed + 1)

    def rounds(self) -> Iterator[Round]:
        """In each, a teacher labels some texts of each task."""
        taught = {name: one for name, one in self.materials.items() if one.teachers}
        for left in range(_ROUNDS_FOR_WORDS, 0, -1):
            seed = self.settings.seed + 2 + _ROUNDS_FOR_WORDS - left
            parts = {n: _round(one, seed) for n, one in taught.items() if _rounds(one) >= left}
            if parts:
                yield Round(parts, seed)

    def of_unlabelled_text(self, rounds: Iterable[Round]) -> Iterator[Stage]:
        for parts, seed in rounds:
            distilled = {task for task in parts if _has_larger_teacher(self.materials[task])}
            # A task with no text only repeats its labels, so it slows down with the self-taught.
            self_taught = self.options.keys() - distilled if parts.keys() - distilled else ()
            yield self._stage("unlabelled text", parts, seed, self_taught)

    def _stage(
        self,
        name: str,
        parts: Mapping[str, list[Supervision]],
        seed: int,
        self_taught: Collection[str] = (),
    ) -> Stage:
        sizes = {task: sum(len(one.rows) for one in own) for task, own in parts.items()}
        quotas, feeds = self.main.plan.quotas, {}
        options = dict.fromkeys(self.options, TaskOptions())
        for task in [task for task in self.options if task in parts or task not in self.apart]:
            size, share = sizes.get(task, max(sizes.values())), _GOLD_SHARE
            if task not in parts:
                # A task that has a small part in the main stage has no larger one here.
                share = min(share, quotas[task] / max(1, *map(quotas.__getitem__, parts)))
            feed = self.main.feeds.get(task) if share else None
            most = size if task in parts else share * size
            own = [
                *(resized(feed, share * size, most, seed) if feed else ()),
                *parts.get(task, ()),
            ]
            if own:
                feeds[task] = Feed(own)
                most_passes = 1 if task in self_taught else _MOST_PASSES
                passes = min(math.ceil(_SMALL_STAGE / size), most_passes)
                batch_size = self.batch_size(task, feeds[task])
                options[task] = TaskOptions(epochs=passes, batch_size=batch_size)
        rate_scales = dict.fromkeys(self_taught, _SELF_TAUGHT_RATE)
        return replace(self.planned(name, feeds, options, seed), rate_scales=rate_scales)

    def planned(
        self, name: str, feeds: Mapping[str, Feed], options: Mapping[str, TaskOptions], seed: int
    ) -> Stage:
        rows = {task: len(feeds.get(task, ())) for task in options}
        settings = validate(Settings, {"accumulate": self.settings.accumulate, "seed": seed})
        return Stage(name, feeds, Plan(rows, options, settings))

    def batch_size(self, task: str, feed: Feed) -> int:
        """With so many rows, larger batches are quicker, as long as the rows are short."""
        fitting = _BATCH_TOKENS // int(feed.dataset.window_lengths.max())
        usual = self.settings.batch_size_of(self.options[task].batch_size)
        return max(usual, min(_BATCH_ROWS, fitting))


def _rounds(material: Material) -> int:
    """A second one helps only heads that label words, and a larger teacher would not change."""
    of_words = any(isinstance(target, WordLabels) for target in _targets(material))
    return _ROUNDS_FOR_WORDS if of_words and not _has_larger_teacher(material) else 1


def _round(material: Material, seed: int) -> list[Supervision]:
    has_larger = _has_larger_teacher(material)
    most = _TEXTS_FOR_A_LARGER_TEACHER if has_larger else _TEXTS // _rounds(material)
    texts = sample(material.texts, max(most, 2 * len(material.gold or ())), seed)
    # A masked text seldom changes its class, but its similarity or its score does change.
    has_value = any(isinstance(target, Values) for target in _targets(material))
    masking = 0.0 if has_larger or has_value else _MASKING
    return [Supervision(rows, material.teachers, masking=masking, is_round=True) for rows in texts]


def _has_larger_teacher(material: Material) -> bool:
    return any(isinstance(teacher.model, LargerEncoder) for teacher in material.teachers.values())


def _targets(material: Material) -> list[Target]:
    """Those of the heads that learn from its texts."""
    return [material.texts[0].codec.targets[head] for head in material.teachers]


def resized(feed: Feed, wanted: float, most: float, seed: int) -> list[Supervision]:
    """A feed's rows, repeated until there are about as many as `wanted`, or sampled to `most`."""
    if len(feed) <= most:
        times = max(round(wanted / len(feed)), 1)
        return [replace(one, repeats=one.repeats * times) for one in feed.supervisions]
    kept = most / len(feed)
    return [
        replace(one, rows=sample([one.rows], math.ceil(kept * len(one.rows)), seed)[0])
        for one in feed.supervisions
    ]

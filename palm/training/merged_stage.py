"""The stage in which one encoder, merged from the tasks' own, learns to serve them all.

The numbers come from `benchmarks.study`; the manual has the reasons.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from palm.config.schema import TaskOptions
from palm.data.row import Row, Source
from palm.datasets.mixing import Plan
from palm.datasets.rows import Rows, sample
from palm.heads import Classify
from palm.heads.shared import Shared
from palm.readers.reader import Reader
from palm.supervision.feed import Feed
from palm.supervision.made_up import splice_rows
from palm.supervision.sources import Snapshot, Supervision, Teacher
from palm.targets import Tags, Values
from palm.targets.protocols import LearnsSoftLabels, offers
from palm.training.recipe import Stage
from palm.training.self_training import FurtherStages, can_self_train, resized
from palm.training.small_jobs import LITTLE_DATA
from palm.training.task import Task

_LENGTH, _FEWEST_PASSES, _FEW_ROWS = 0.5, 4, 1200
"""A task sees half as many labelled rows as its lone model did, or four passes over a few."""
_LONE_WEIGHT, _TEMPERATURE = 0.5, 3.0
"""Its lone model knows those rows by heart, so only softened answers show more than the labels."""
_OTHER_TEXTS, _OTHER_WEIGHT = 0.25, 0.3
"""How many of the other tasks' texts stand beside each labelled row, and what each counts."""
_OTHER_WEIGHT_FOR_TAGS = 0.6
"""At the usual weight, a slot tagger marked five points more of their words than alone."""
_MOST_OTHER_TEXTS = 10_000
_WORDS, _CHARACTERS_A_WORD = 100, 6
"""So much of another task's text is read, as whole documents would drown a task of sentences."""


def merged_stage(
    further: FurtherStages, tasks: Mapping[str, Task], texts: Mapping[str, list[Supervision]]
) -> Stage:
    """`texts` are the last round of self-training, by task.

    A head would otherwise answer wildly on the others' texts, whose vectors they have moved. So it
    learns what its lone model says of them.
    """
    main, seed = further.main, further.settings.seed + 4
    own = {
        name: [*(one.rows for one in feed.supervisions), *(one.rows for one in texts.get(name, ()))]
        for name, feed in main.feeds.items()
    } | {name: [one.rows for one in texts[name]] for name in texts.keys() - main.feeds.keys()}
    feeds, options = {}, dict.fromkeys(tasks, TaskOptions())
    for name in [name for name in tasks if name in own]:
        task, seen = tasks[name], _rows_to_see(main.plan, name)
        parts = resized(main.feeds[name], seen, seen, seed) if seen else []
        parts += texts.get(name, ())
        if seen and main.plan.rows[name] < LITTLE_DATA:
            parts = _taught_by_lone_model(task, parts)
            parts += _on_spliced_rows(task, parts, texts.get(name, ()), seed)
        if not parts:
            continue
        others = {tasks[other]: own[other] for other in own if _shares_a_pass(task, tasks[other])}
        wanted = _OTHER_TEXTS * (seen or len(Feed(parts)))
        feeds[name] = Feed([*parts, *_on_other_texts(task, parts, others, wanted, seed)])
        usual = further.settings.batch_size_of(further.options[name].batch_size)
        batch_size = min(2 * usual, further.batch_size(name, feeds[name]))
        options[name] = TaskOptions(epochs=1, batch_size=batch_size)
    return further.planned("all tasks in one encoder", feeds, options, seed)


def _rows_to_see(plan: Plan, task: str) -> float:
    seen = plan.rows[task] * plan.quotas[task] / max(plan.epoch_updates[task], 1)
    return max(_LENGTH * seen, min(_FEWEST_PASSES * plan.rows[task], _FEW_ROWS, 2 * seen))


def _taught_by_lone_model(task: Task, parts: Sequence[Supervision]) -> list[Supervision]:
    """A few labels alone would let a head drift. One that has another teacher keeps that.

    So does a tagger that self-trains, as softened answers would undo what it gains from the text.
    """
    taken = {
        head
        for one in parts
        for head, teacher in one.teachers.items()
        if not isinstance(teacher.model, Snapshot) or isinstance(task.heads[head].target, Tags)
    }
    heads = [
        name
        for name, head in task.heads.items()
        if offers(head.target, LearnsSoftLabels) and head.has_built_in_loss and name not in taken
    ]

    def lone(head: str, part: Supervision) -> Teacher:
        sharpness = part.teachers[head].sharpness if head in part.teachers else 1.0
        temperature = 1.0 if isinstance(task.heads[head].target, Values) else _TEMPERATURE
        return Teacher(Snapshot(), head, _LONE_WEIGHT, _LONE_WEIGHT, temperature, sharpness)

    def taught(part: Supervision) -> Supervision:
        has_label = part.rows.dataset.has_label
        own = (head for head in heads if head in part.teachers or has_label(head).any())
        return replace(part, teachers={**part.teachers, **{head: lone(head, part) for head in own}})

    return list(map(taught, parts))


def _on_spliced_rows(
    task: Task, parts: Sequence[Supervision], texts: Sequence[Supervision], seed: int
) -> list[Supervision]:
    """They stand in for unlabelled text, without which a classifier of many classes loses most."""
    owners = {n: head.owner if isinstance(head, Shared) else head for n, head in task.heads.items()}
    classifiers = {
        name: head
        for name, head in owners.items()
        if isinstance(head, Classify)
        and head.has_built_in_loss
        and not any(name in one.teachers for one in texts)
    }
    if not classifiers or task.corpus.reader.text_pair:
        return []
    names = [name for head in classifiers.values() for name in head.names]
    teachers = _lone_teachers(classifiers, parts)
    return [Supervision(splice_rows(parts[0].rows, names, seed), teachers)]


def _lone_teachers(heads: Iterable[str], parts: Sequence[Supervision]) -> dict[str, Teacher]:
    """A feed takes a head's weights and temperature from any of its teachers, so all agree."""
    given = {head: teacher for one in parts for head, teacher in one.teachers.items()}
    return {
        head: replace(
            given.get(head) or Teacher(Snapshot(), head),
            model=Snapshot(),
            output=head,
            sharpness=1.0,
            answers=None,
        )
        for head in heads
    }


def _shares_a_pass(task: Task, other: Task) -> bool:
    ours, theirs = task.corpus.reader, other.corpus.reader
    # An embed head's pairs are read as single texts.
    is_alike = theirs.text_pair is not None if ours.text_pair else not theirs.joined_pair
    return is_alike and other is not task and not task.options.auxiliary


def _on_other_texts(
    task: Task,
    parts: Sequence[Supervision],
    others: Mapping[Task, list[Rows]],
    wanted: float,
    seed: int,
) -> Iterator[Supervision]:
    """About `wanted` rows, evenly from the other tasks, with the lone model as their teacher."""
    taught = (n for n, h in task.heads.items() if can_self_train(h.target) and h.has_built_in_loss)
    teachers = _lone_teachers(taught, parts)
    if not (teachers and others):
        return
    # A hard label has no weight, so there are fewer of those instead.
    is_soft = all(offers(task.heads[name].target, LearnsSoftLabels) for name in teachers)
    tags = any(isinstance(task.heads[name].target, Tags) for name in teachers)
    weight = _OTHER_WEIGHT_FOR_TAGS if tags else _OTHER_WEIGHT
    wanted, weight = (wanted, weight) if is_soft else (wanted * _OTHER_WEIGHT, 1.0)
    each = math.ceil(min(wanted, _MOST_OTHER_TEXTS) / len(others))
    drawn: dict[tuple[str, ...], list[Rows]] = defaultdict(list)
    for other, own in others.items():
        # A task that shares a head has the right labels for its own texts.
        heads = tuple(name for name in teachers if not other.trains(task.heads[name]))
        drawn[heads] += sample(own, each, seed)
    repeats = max(round(wanted / sum(len(rows) for some in drawn.values() for rows in some)), 1)
    for heads in filter(None, drawn):
        held = list(as_rows_for(task.corpus.reader, drawn[heads]))
        rows = Rows.of(held[0].source.name, task.codec, held.copy)
        yield Supervision(rows, {name: teachers[name] for name in heads}, repeats, weight=weight)


def as_rows_for(ours: Reader, parts: Sequence[Rows]) -> Iterator[Row]:
    """Other tasks' texts with no labels, under the column names of this reader.

    Long ones are cut.
    """
    source, line = Source("the other tasks' texts", unit="row"), 0
    for rows in parts:
        theirs = rows.codec.reader
        keys = ("text", "text_pair") if ours.text_pair and theirs.text_pair else ("text",)
        for row in rows.each():
            line += 1
            # `text` and `text_pair` stand in for any name that a reader has for them.
            columns = {key: row.column(getattr(theirs, key) or key) or key for key in keys}
            values = {getattr(ours, k) or k: _start(row.value(own)) for k, own in columns.items()}
            yield Row(values, source, line)


def _start(text: object) -> object:
    if isinstance(text, str):
        return text[: _WORDS * _CHARACTERS_A_WORD]
    return text[:_WORDS] if isinstance(text, list) else text

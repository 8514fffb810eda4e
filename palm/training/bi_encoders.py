"""Whether a task's pairs are read joined, by a cross-encoder, or apart, by a bi-encoder.

A cross-encoder needs thousands of pairs to learn to compare two texts, which a sentence encoder's
cosine does from the start. So the training rows are asked which of the two predicts their labels.
With no labels, a task reads as its teachers do.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from copy import copy
from functools import cache
from itertools import chain
from typing import Any

import numpy as np

from palm.backbones.backbone import Backbone
from palm.backbones.pretrained import load_backbone
from palm.config.schema import TeacherSpec
from palm.data.example import Example
from palm.data.row import Row
from palm.datasets.corpus import Corpus
from palm.datasets.rows import sample
from palm.errors import PalmError
from palm.heads.cosine import CosineHead
from palm.heads.head import Head
from palm.heads.shared import Shared
from palm.inference.manifest import Manifest
from palm.model.frozen import frozen_vectors
from palm.model.state import move
from palm.readers.reader import Reader
from palm.runtime import paddle
from palm.supervision.fine_tuned import is_fine_tuned
from palm.supervision.linear import variance_explained
from palm.supervision.soft_labels import choose_head
from palm.targets import Classes, Target
from palm.targets.pairs import pair_cosines
from palm.training.inheriting import Earlier, inherit
from palm.training.recipe import Request
from palm.training.small_jobs import LITTLE_DATA
from palm.training.task import Task, read_tasks

_MOST_ROWS = 300
_STRONG = 0.5
"""A cosine that explains this share of the labels' variance measures what they measure.

Training then refines it. A cross-encoder with many pairs learns more than a weaker one.
"""


def choose_bi_encoders(
    request: Request,
    tasks: Mapping[str, Task],
    kept: Collection[str],
    teachers: Mapping[str, TeacherSpec],
) -> list[str]:
    """Set `reader.bi_encoder` where it is open, and read those tasks' rows again.

    Gives the tasks whose cosine is weak, and that have no dev rows to check what training does.
    """
    unchecked = []
    encoder = cache(lambda: _first_encoder(request.backbone, request.earlier))
    task_of = {id(head): task for task in tasks.values() for head in task.heads.values()}
    # A task that shares a head must read as that head's own task does, so it comes last.
    for task in sorted(tasks.values(), key=lambda task: bool(_shared(task))):
        corpus = task.corpus
        if corpus.reader_keys.get("bi_encoder") is not None or task.heads.keys() & kept:
            continue
        if owners := [task_of[id(head)] for head in _shared(task) if id(head) in task_of]:
            wanted = any(owner.corpus.reader.bi_encoder for owner in owners if owner is not task)
        elif request.began:
            began = request.began["tasks"].get(task.name, {})
            wanted = bool(began.get("reader", {}).get("bi_encoder"))
        else:
            is_shared = any(task_of.get(id(h)) is task for t in tasks.values() for h in _shared(t))
            is_open = not is_shared and request.settings.get("head_start") != "random"
            is_open = is_open and _can_choose(task)
            if corpus.train or corpus.weak:
                share = _explained_by_cosine(corpus, encoder) if is_open else 0
                wanted = share > 0
            else:
                share = 0
                wanted = is_open and all(_is_bi_encoder(teachers.get(h), h) for h in task.heads)
            unchecked += [task.name] * (0 < share < _STRONG and "dev" not in corpus.held_out)
        if wanted != corpus.reader.bi_encoder:
            corpus.reset()
            inherit(corpus, request.earlier, teachers, request.began)
            keys: dict[str, Any] = corpus.reader_keys | {"bi_encoder": wanted or None}
            corpus.reader = type(corpus.reader)(corpus.reader.tokenizer, **keys)
            read_tasks(list(tasks.values()))
    for task in tasks.values():
        _check_heads(task)
    return unchecked


def unchecked_warnings(tasks: Sequence[str], *, trains: bool) -> Iterator[str]:
    for name in tasks:
        effect = "training may well end below it" if trains else "it is kept with no training"
        yield (
            f"Task {name!r} starts from a cosine that explains little of its labels, and has no "
            f"dev rows, so {effect}. With `dev: 0.2`, palm trains and keeps the better of the two."
        )


def _shared(task: Task) -> list[Head]:
    return [head.owner for head in task.heads.values() if isinstance(head, Shared)]


def _can_choose(task: Task) -> bool:
    """`likeness`, whether true or false, is a key of a cross-encoder's head."""
    corpus = task.corpus
    return bool(corpus.rules.tries_bi_encoders and corpus.reader.joined_pair) and all(
        isinstance(head, CosineHead)
        and head.is_linear
        and not head.built_on
        and type(head.target).__module__.startswith("palm.targets.")
        and task.written[name].get("likeness") is None
        for name, head in task.heads.items()
    )


def _is_bi_encoder(teacher: TeacherSpec | None, student: str) -> bool:
    if not (teacher and teacher.model) or is_fine_tuned(teacher.model):
        return False
    manifest = Manifest.open(teacher.model, allow_plugins=teacher.allow_plugins)
    head = choose_head(list(manifest.heads()), student, teacher.head)
    tasks = (task for task in manifest.tasks.values() if head in task.heads)
    return bool(next(tasks).reader.options.get("bi_encoder"))


def _check_heads(task: Task) -> None:
    is_apart = task.corpus.reader.bi_encoder
    for name, head in task.heads.items():
        owner = head.owner if isinstance(head, Shared) else head
        if owner.target.bi_encoder != head.target.bi_encoder:
            raise PalmError(
                f"Head {name!r} shares another's parameters, so both their tasks need the same "
                "`reader.bi_encoder`."
            )
        if is_apart and not (
            isinstance(owner, CosineHead) and owner.is_linear and not owner.likeness
        ):
            raise PalmError(
                f"Head {name!r} needs its two texts in one window, as it is a plug-in or has "
                "`likeness`, `init_from` or `activation`. Remove that or `reader.bi_encoder`."
            )


def _first_encoder(backbone: Backbone, earlier: Earlier | None) -> Backbone | None:
    """The encoder as the run begins, if it is pretrained. An earlier model's is not yet loaded."""
    if earlier:
        is_built_in = earlier.manifest.backbone.type == "transformer"
        return load_backbone(earlier.manifest.folder) if is_built_in else None
    if not getattr(backbone, "pretrained", None):
        return None
    move(backbone, paddle.get_device())
    return backbone


def _explained_by_cosine(corpus: Corpus, encoder: Callable[[], Backbone | None]) -> float:
    """The least share of any head's variance; 0 unless it beats chance and a joined probe."""
    if (backbone := encoder()) is None or (train := corpus.labelled or corpus.weak) is None:
        return 0
    rows = [row for some in sample([train], _MOST_ROWS, seed=0) for row in some.each()]
    reader, joined = _read(corpus, rows, bi_encoder=False)
    labels = [_labels(target, joined) for target in reader.targets.values()]
    cosines = pair_cosines(_vectors(backbone, *_read(corpus, rows, bi_encoder=True)))
    apart = [variance_explained(cosines[at], wanted) for at, wanted in labels]
    # On rows that were left out, over 2 / rows is a correlation of two standard errors.
    least = _STRONG * (len(train) >= LITTLE_DATA)
    if any(
        share <= max(least, 2 / max(len(at), 1))
        for share, (at, _) in zip(apart, labels, strict=True)
    ):
        return 0
    pooled = np.stack([own.mean(axis=0) for own in _vectors(backbone, reader, joined)])
    probes = (variance_explained(pooled[at], wanted) for at, wanted in labels)
    return min(apart) * all(ours > theirs for ours, theirs in zip(apart, probes, strict=True))


def _read(corpus: Corpus, rows: Sequence[Row], *, bi_encoder: bool) -> tuple[Reader, list[Example]]:
    """By a reader of their own, so that the task's stays as it is."""
    keys: dict[str, Any] = corpus.reader.options() | {"bi_encoder": bi_encoder}
    reader = type(corpus.reader)(corpus.reader.tokenizer, **keys)
    reader.bind({head: copy(target) for head, target in corpus.targets.items()})
    return reader, reader.encode([row.reread() for row in rows])


def _vectors(backbone: Backbone, reader: Reader, examples: Sequence[Example]) -> list[np.ndarray]:
    """For each text or joined pair of each row, those of its windows."""
    texts = [example.windows[text] for example in examples for text in example.texts]
    vectors = frozen_vectors(backbone, reader, list(chain(*texts)))
    return np.split(vectors, np.cumsum(list(map(len, texts)))[:-1])


def _labels(target: Target, joined: Sequence[Example]) -> tuple[np.ndarray, np.ndarray]:
    """The places of the pairs that have a label, and a column for each value or class."""
    places, labels, first = [], [], 0
    for example in joined:
        if (gold := target.gold(example)) is not None:
            for at, arrays in enumerate(target.encode(gold, example), first):
                places.append(at)
                labels.append(arrays["labels"])
        first += len(example.texts)
    values = np.array(labels, np.float64)[:, None]
    wanted = values == np.unique(values) if isinstance(target, Classes) else values
    return np.array(places, np.int64), wanted.astype(np.float64)

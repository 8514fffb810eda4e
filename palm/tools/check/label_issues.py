"""Training rows whose labels a linear fit on all the other rows contradicts."""

import logging
from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING, TypedDict, cast

import numpy as np
from scipy.special import expit, softmax

from palm.attrs import BATCH, Attr
from palm.data.example import Example
from palm.datasets.scoring import chunks
from palm.supervision.linear import Form, fit_linear
from palm.supervision.vectors import text_means
from palm.targets.protocols import FindsMistakes, offers
from palm.training.initialization import vectors_of

if TYPE_CHECKING:
    from palm.training.task import Task
    from palm.training.trainer import MultiHeadTrainer

log = logging.getLogger(__name__)

_FOLDS = 5
_FEWEST_ROWS = 4 * _FOLDS
_MOST_CELLS = 50_000_000
"""Of rows by labels, as the fit holds several arrays of that size."""
_INVERSE_L2: dict[Form, float] = {"softmax": 10.0, "sigmoid": 10.0, "value": 1.0}
_BATCH = 32


class LabelIssue(TypedDict):
    file: str
    line: int
    text: str
    given: list[str]
    likely: list[str]
    doubt: float
    """Its score: the likeliest other label's probability less the given one's; for a label set,
    the highest probability of the opposite; for a number, the error in standard deviations."""


class LabelIssues(TypedDict):
    heads: dict[str, list[LabelIssue]]
    left_out: dict[str, str]


def find_label_issues(trainer: "MultiHeadTrainer") -> LabelIssues:
    """`heads` has each head's label issues, the likeliest first; `left_out`, why one has none."""
    found: LabelIssues = {"heads": {}, "left_out": {}}
    for task in trainer.tasks.values():
        obstacles = {head: _obstacle(task, head) for head in task.heads}
        found["left_out"] |= {head: why for head, why in obstacles.items() if why}
        if heads := [head for head, why in obstacles.items() if not why]:
            log.info(f"Encoding the training rows of task {task.name!r}, to find label issues.")
            reader, rows = task.corpus.reader, task.corpus.rows("train")
            examples = [example for chunk in chunks(rows) for example in reader.encode(chunk)]
            vectors = _vectors(trainer, task, heads[0], examples)
            for head in heads:
                found["heads"][head] = _label_issues(
                    task, head, examples, vectors, trainer.settings.seed
                )
    return found


def cross_validate(
    vectors: np.ndarray, wanted: np.ndarray, form: Form, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's outputs from a fit that did not see it, and how far they are from its labels."""
    folds = np.random.default_rng(seed).permutation(len(vectors)) % _FOLDS
    outputs = np.empty_like(wanted)
    for fold in range(_FOLDS):
        held = folds == fold
        weight, bias = fit_linear(vectors[~held], wanted[~held], form, inverse_l2=_INVERSE_L2[form])
        outputs[held] = vectors[held] @ weight + bias
    if form == "softmax":
        # By the best rival, as a row that fits no label well is odd and not wrong.
        scores = softmax(outputs, axis=1)
        return outputs, (scores * (1 - wanted)).max(axis=1) - (scores * wanted).sum(axis=1)
    return outputs, np.abs((expit(outputs) if form == "sigmoid" else outputs) - wanted).max(axis=1)


def _obstacle(task: "Task", head: str) -> str | None:
    corpus, target = task.corpus, task.corpus.targets[head]
    if corpus.train is None or "train" not in corpus.files:
        return "it has no training rows"
    linear = len(task.heads[head].inputs) == 1 or getattr(task.heads[head], "likeness", False)
    if not (_form(task, head) and offers(target, FindsMistakes) and linear):
        return "it does not give a whole text a label, a set of labels or a number"
    if corpus.reader.text_pair:
        return "the vector of a pair of texts says too little until the encoder is trained"
    if head in corpus.told_by_one_window:
        return "one sentence decides a long text's label, which the vector of the whole text hides"
    if (rows := corpus.train.labelled[head]) < _FEWEST_ROWS:
        return f"it has fewer than {_FEWEST_ROWS} labelled rows"
    if rows * _width(task, head) > _MOST_CELLS:
        return f"its rows times its labels are over {_MOST_CELLS:,}; check the file in parts"
    return None


def _form(task: "Task", head: str) -> Form | None:
    """The linear model that has the very outputs and labels of this head, if one does."""
    target = task.corpus.targets[head]
    if len(target.label_attrs) != 1 or len(target.output_attrs) != 1:
        return None
    (label,), (output,) = target.label_attrs.values(), target.output_attrs.values()
    match output.shape:
        case (axis,) if axis == BATCH and label == output:
            return "value"
        case (axis, int()) if axis == BATCH and label == output:
            return "sigmoid"
        case (axis, int(width)) if width > 0 and label == Attr((axis,), "int64") and axis == BATCH:
            return "softmax"
    return None


def _width(task: "Task", head: str) -> int:
    (output,) = task.corpus.targets[head].output_attrs.values()
    return int(output.shape[1]) if output.shape[1:] else 1


def _vectors(
    trainer: "MultiHeadTrainer", task: "Task", head: str, examples: Sequence[Example]
) -> np.ndarray:
    vectors, texts = [], [example.text_windows for example in examples]
    for windows in chunks(chain.from_iterable(texts), _BATCH):
        read = vectors_of(trainer.model, task.corpus.reader.pad(windows), head)
        # A head that is given every token's vector reads the first.
        vectors.append(np.array(read[:, 0] if read.ndim == 3 else read))
    return text_means(np.concatenate(vectors), list(map(len, texts)))


def _label_issues(
    task: "Task", head: str, examples: Sequence[Example], vectors: np.ndarray, seed: int
) -> list[LabelIssue]:
    target, form = task.corpus.targets[head], _form(task, head)
    assert form is not None
    ((name, output),), (label,) = target.output_attrs.items(), target.label_attrs
    golds = {at: g for at, e in enumerate(examples) if (g := target.gold(e)) is not None}
    rows = list(golds)
    wanted = np.stack([target.encode(golds[at], examples[at])[0][label] for at in rows])
    wanted = wanted.reshape(len(rows), -1)
    if form == "softmax":
        wanted = wanted == np.arange(_width(task, head))
    outputs, scores = cross_validate(vectors[rows], wanted.astype(np.float32), form, seed)
    issues: list[LabelIssue] = []
    for at in np.argsort(-scores, kind="stable"):
        example, gold = examples[rows[at]], golds[rows[at]]
        answer = target.decode([{name: outputs[at].reshape(output.shape[1:])}], example)
        issues += [
            {
                "file": example.row.source.name,
                "line": example.row.line,
                "text": " ".join(mistake.texts),
                "given": mistake.gold,
                "likely": mistake.predicted,
                "doubt": float(scores[at]),
            }
            for mistake in cast(FindsMistakes, target).find_mistakes(
                gold, answer, example, task.corpus.reader
            )
        ]
    return issues

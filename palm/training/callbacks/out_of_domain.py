"""How readily each head answers on the other tasks' text, which no score of its own shows."""

import logging
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, cast

import numpy as np

from palm.attrs import Arrays
from palm.data.row import Row, Source
from palm.datasets.codec import Codec
from palm.heads.head import Start
from palm.inference.passes import Runtime
from palm.inference.predictor import Predictor
from palm.model.trees import Tree
from palm.supervision.linear import fit_linear
from palm.targets.protocols import MeasuresFiringRate, offers
from palm.training.callbacks.callback import Callback, Training
from palm.training.initialization import FrozenSample, vectors_of
from palm.training.task import Task

log = logging.getLogger(__name__)

_OWN_ROWS, _OTHER_ROWS = 300, 100
_INVERSE_L2 = 10.0
_FACTOR, _MARGIN = 1.5, 0.01
_LEAST_TO_WARN = 0.2
"""A linear model is only a rough stand-in for the lone one, so small shares prove nothing."""
_ONE_SIDED = 0.5
"""Where the linear model already leans so far, the lone one often goes all the way."""


class OutOfDomain(Callback):
    """Compares each head's firing rate on other tasks' rows with that of a model of its own task.

    Training that model would double the run. So it is a linear fit on the encoder as it starts or,
    for a kept head, the head as it starts.
    """

    def __init__(self) -> None:
        self._alone: dict[str, dict[str, float]] = {}

    def on_start(self, trainer: Training) -> None:
        for task, head in _watched(trainer) if trainer.step == 0 else ():
            is_kept = trainer.recipe.starts[head] is Start.KEPT
            runtime = trainer.model.predict if is_kept else _linear(trainer, task, head)
            self._alone[head] = _shares(trainer, task, head, runtime) if runtime else {}

    def on_end(self, trainer: Training, results: dict[str, Any]) -> None:
        for task, head in _watched(trainer):
            for other, share in _shares(trainer, task, head, trainer.model.predict).items():
                alone = self._alone.get(head, {}).get(other)
                too_high = _is_too_high(share, alone)
                found = {"share": share, "alone": alone, "strays": too_high}
                results.setdefault("on_other_tasks", {}).setdefault(head, {})[other] = found
                if too_high:
                    log.warning(
                        f"Head {head!r} may be unreliable on the text of task {other!r}: there "
                        f"{share:.0%} of {cast(Any, task.heads[head].target).boldness_of}, "
                        "against an "
                        f"estimate of {alone:.0%} for its task alone. Give task {task.name!r} more "
                        "`private_layers`, or some labelled rows of such text."
                    )

    def get_extra_state(self) -> Tree:
        return self._alone

    def set_extra_state(self, state: Tree) -> None:
        self._alone = state


def _is_too_high(share: float, alone: float | None) -> bool | None:
    """None where there is no telling."""
    if alone is None or alone >= _ONE_SIDED:
        return None
    return share > max(_FACTOR * alone + _MARGIN, _LEAST_TO_WARN)


def _watched(trainer: Training) -> Iterator[tuple[Task, str]]:
    for task in trainer.tasks.values():
        if task.name in trainer.recipe.main.feeds and not task.options.auxiliary:
            yield from (
                (task, name)
                for name, head in task.heads.items()
                if offers(head.target, MeasuresFiringRate)
            )


def _shares(trainer: Training, task: Task, head: str, runtime: Runtime) -> dict[str, float]:
    target, reader = task.heads[head].target, task.corpus.reader
    predictor = Predictor({task.name: Codec(reader, {head: target})}, runtime)
    shares = {}
    for other in trainer.tasks.values():
        rows = [row for row in _texts(other) if reader.accepts(row)] if other is not task else []
        if rows:
            answers = predictor.answer(predictor.encode(rows))
            shares[other.name] = cast(Any, target).boldness([answer[head] for answer in answers])
    return shares


def _texts(task: Task) -> Iterator[Row]:
    """Some training rows from all over the file, under the names that every reader takes."""
    corpus, source = task.corpus, Source(task.name)
    if corpus.train and "train" in corpus.files:
        columns = {"text": corpus.reader.text, "text_pair": corpus.reader.text_pair}
        stride = min(max(len(corpus.train) // _OTHER_ROWS, 1), _OTHER_ROWS)
        for row in islice(corpus.rows("train"), 0, stride * _OTHER_ROWS, stride):
            texts = {key: row.value(column) for key, column in columns.items() if column}
            yield Row(texts, source, row.line)


def _linear(trainer: Training, task: Task, name: str) -> Runtime | None:
    head = task.heads[name]
    teaching, attrs = getattr(head.target, "teaching", None), head.target.output_attrs
    if teaching is None or list(head.inputs) != ["tokens" if teaching.by_word else "pooled"]:
        return None
    if not attrs.keys() <= {"logits", "values", "transitions"}:
        return None
    sample = FrozenSample(trainer.model, trainer.recipe, task, name)
    vectors, wanted = sample.labelled(_OWN_ROWS)
    if not len(vectors):
        return None
    if teaching.form == "softmax":
        wanted = wanted[:, None] == np.arange(int(attrs["logits"].shape[-1]))
    wanted = wanted.reshape(len(wanted), -1).astype(np.float32)
    weight, bias = fit_linear(vectors, wanted, teaching.form, inverse_l2=_INVERSE_L2)

    chain = {key: np.zeros((len(bias),) * 2, np.float32) for key in attrs.keys() & {"transitions"}}

    def run(inputs: Arrays, heads: Sequence[str]) -> dict[str, Arrays]:
        logits = vectors_of(trainer.model, inputs, name) @ weight + bias
        return {name: {"logits": logits, "values": logits[..., 0], **chain}}

    return run

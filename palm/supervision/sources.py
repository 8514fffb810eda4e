"""What a task learns from: some rows, and for each head where their labels come from."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from palm.attrs import Arrays
from palm.config.schema import TeacherSpec
from palm.config.section import validate
from palm.datasets.codec import Codec
from palm.datasets.rows import Rows
from palm.inference.manifest import Manifest
from palm.inference.passes import Runtime
from palm.plugins import Component
from palm.supervision.fine_tuned import FineTuned

TOKEN_VECTORS = ".token_vectors"
"""Stands in a head's place where the encoder itself is taught. No head's name has a dot."""


@dataclass(frozen=True)
class Loaded:
    """A model that is in memory. Every kind of teacher becomes one in order to label rows."""

    codecs: Mapping[str, Codec]
    runtime: Runtime
    token_vectors: Callable[[Arrays, str], np.ndarray] | None = None
    """For a batch and a task, the encoder's vectors [windows, tokens, width]."""


@dataclass(frozen=True)
class Snapshot:
    """The model that is being trained, as it is when the stage begins."""


@dataclass(frozen=True)
class LargerEncoder:
    """The same task on another pretrained encoder, which is trained when the stage begins."""

    name: str


@dataclass(frozen=True)
class Teacher:
    """One output of a model, which labels rows for one head. Unlabelled rows learn from it alone.

    Args:
        output: The model's head, or TOKEN_VECTORS.
        weight: Its share of a labelled row's loss at the stage's first update, which moves in a
            straight line to `final_weight`.
        temperature: Divides both models' logits, so that the unlikely labels count for more.
        sharpness: The power to which its probabilities are raised before they are rescaled.
        new_labels: Labels that it does not know. It is silent where a row has one of them.
        is_earlier: Whether it is the head's own earlier version. Its labels then follow the head's
            `rename`, and it is silent where a row's own label shows it to be wrong.
        may_miss_new: Whether the rows may have new labels, for which it gives old ones.
        answers: What it has said so far, so that several students can share it.
    """

    model: Manifest | FineTuned | Loaded | Snapshot | LargerEncoder
    output: str
    weight: float = 0.0
    final_weight: float = 0.0
    temperature: float = 1.0
    sharpness: float = 1.0
    new_labels: tuple[str, ...] = ()
    is_earlier: bool = False
    may_miss_new: bool = False
    answers: dict[str, Arrays] | None = field(default=None, compare=False)

    @property
    def is_repeatable(self) -> bool:
        """Whether a resumed run can ask it again. If not, checkpoints hold its labels."""
        return isinstance(self.model, Manifest | FineTuned | Loaded)


@dataclass(frozen=True)
class Supervision:
    """Rows of one task. Their own labels always count, and `teachers` add theirs, by head.

    Args:
        repeats: How often each row is seen in a pass over the stage.
        masking: The share of the rows' tokens that is hidden from the student.
        weight: What a soft label of these rows counts, beside another row's label.
        is_round: Whether they are the task's unlabelled texts for one round of self-training.
    """

    rows: Rows
    teachers: Mapping[str, Teacher] = field(default_factory=dict)
    repeats: int = 1
    masking: float = 0.0
    weight: float = 1.0
    is_round: bool = False


@dataclass(frozen=True)
class Material:
    """All that one task has to learn from by itself.

    Args:
        gold: The training rows that have any label.
        texts: Rows that lack the label of some head in `teachers`.
        teachers: By head, who labels those.
    """

    gold: Rows | None
    weak: Rows | None
    texts: list[Rows]
    teachers: Mapping[str, Teacher]


class Distillation(Component):
    """Gives a head a teacher in Python, where it stands among a trainer's `callbacks`.

    Args:
        student: The head that learns.
        model: A run, a model or a bundle; or the hub name or folder of a fine-tuned model.
        keys: The other keys of a `teacher` in a job.
    """

    def __init__(
        self, student: str, model: str | os.PathLike[str] | None = None, **keys: Any
    ) -> None:
        self.student = student
        self.spec = validate(TeacherSpec, {"model": model and os.fspath(model), **keys})

"""A teacher's outputs, put in the terms of the target that learns from them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from palm.attrs import Arrays
from palm.data.example import Example
from palm.errors import PalmError
from palm.targets.metrics import sigmoid
from palm.targets.spelling import shown


class Teaching(ABC):
    """Joins two settled targets that both name this class. Labels are matched by name."""

    kind: ClassVar[str]
    """The type of head, for messages."""
    form: ClassVar[Literal["softmax", "sigmoid", "value"]] = "softmax"
    """What a soft label is: a function of the student's output `logits`, or its output `values`."""
    by_word: ClassVar[bool] = False
    """Whether the teacher reads the student's words, and labels each of its tokens."""

    def __init__(self, student: Any, teacher: Any, temperature: float) -> None:
        self.student, self.teacher, self.temperature = student, teacher, temperature

    @abstractmethod
    def lesson(self, ours: Example, theirs: Example, outputs: Sequence[Arrays]) -> np.ndarray:
        """What the student should give for its first windows or its tokens, or else NaN."""

    def warnings(self) -> Iterator[str]:
        """Each finishes a sentence that begins with the teacher."""
        yield from ()


class ValueTeaching(Teaching):
    kind, form = "regress", "value"

    def __init__(self, student: Any, teacher: Any, temperature: float) -> None:
        super().__init__(student, teacher, temperature)
        if temperature != 1:
            raise PalmError("A teacher's `temperature` has no effect on a regress head. Remove it.")

    def lesson(self, ours: Example, theirs: Example, outputs: Sequence[Arrays]) -> np.ndarray:
        value = self.teacher.decode(outputs, theirs)["value"]
        return np.array([(value - self.student.mean) / self.student.scale])


class ClassTeaching(Teaching):
    kind = "classify"

    def __init__(self, student: Any, teacher: Any, temperature: float) -> None:
        super().__init__(student, teacher, temperature)
        self.columns = np.array([teacher.ids.get(label, -1) for label in student.labels], np.int64)
        if np.count_nonzero(self.columns >= 0) < student.fewest_labels:
            raise PalmError(
                f"The teacher's head has the labels {shown(teacher.labels)}, and this head "
                f"{shown(student.labels)}. They are matched by name, so spell them alike."
            )

    def lesson(self, ours: Example, theirs: Example, outputs: Sequence[Arrays]) -> np.ndarray:
        return self._shares(outputs[0]["logits"])[None]

    def warnings(self) -> Iterator[str]:
        ours, theirs = self.student.labels, self.teacher.labels
        if unknown := [label for label in ours if label not in theirs]:
            yield f"lacks the labels {shown(unknown)}, so never teaches them."
        if further := [label for label in theirs if label not in ours]:
            yield (
                f"also has the labels {shown(further)}, which are left out. "
                "To learn them too, list them in the head's `labels`."
            )

    def _shares(self, logits: np.ndarray) -> np.ndarray:
        """A softmax over the student's labels."""
        logits = np.where(self.columns < 0, -np.inf, logits[..., self.columns] / self.temperature)
        powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
        return powers / powers.sum(axis=-1, keepdims=True)


class LabelSetTeaching(ClassTeaching):
    kind, form = "multilabel", "sigmoid"

    def _shares(self, logits: np.ndarray) -> np.ndarray:
        return np.where(self.columns < 0, np.nan, sigmoid(logits / self.temperature)[self.columns])


class TagTeaching(ClassTeaching):
    kind, by_word = "tag", True

    def __init__(self, student: Any, teacher: Any, temperature: float) -> None:
        super().__init__(student, teacher, temperature)
        if len({student.scheme, teacher.scheme} - {"auto"}) > 1:
            raise PalmError(
                f"The teacher's head spells tags in {teacher.scheme}, and this head in "
                f"{student.scheme}. Give both the same `scheme`."
            )

    def lesson(self, ours: Example, theirs: Example, outputs: Sequence[Arrays]) -> np.ndarray:
        starts, tokens = [], 0
        for window in ours.windows:
            starts += [tokens + start for start in window.word_starts]
            tokens += len(window.ids)
        soft = np.full((tokens, len(self.columns)), np.nan, np.float32)
        if starts:
            windows = zip(theirs.windows, outputs, strict=True)
            logits = np.concatenate([out["logits"][window.word_starts] for window, out in windows])
            if self.teacher.crf:
                logits = _marginal_logits(logits, outputs[0]["transitions"])
            soft[starts] = self._shares(logits)
        return soft


def _marginal_logits(scores: np.ndarray, transitions: np.ndarray) -> np.ndarray:
    """For each word and tag, the log of the summed weights of all paths through it."""
    before, after = np.zeros((2, *scores.shape))
    for word in range(1, len(scores)):
        reached = (before[word - 1] + scores[word - 1])[:, None] + transitions
        before[word] = np.logaddexp.reduce(reached, axis=0)
        after[-word - 1] = np.logaddexp.reduce(transitions + after[-word] + scores[-word], axis=1)
    return before + scores + after

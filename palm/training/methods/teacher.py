"""What a saved model says of a student's rows, in the student's terms. No Paddle."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from palm.attrs import Arrays
from palm.config.schema import TeacherSpec
from palm.data.example import Example
from palm.data.row import Row, Source
from palm.errors import PalmError, suggest
from palm.inference.passes import Runtime, run_examples
from palm.inference.route import Route
from palm.readers.reader import Reader
from palm.targets import Classes, LabelSets, Tags, Target, Values
from palm.targets.metrics import sigmoid
from palm.targets.spelling import shown

KINDS = {Classes: "classify", LabelSets: "multilabel", Values: "regress", Tags: "tag"}


def kind_of(target: Target) -> str | None:
    return next((kind for cls, kind in KINDS.items() if isinstance(target, cls)), None)


def choose_head(heads: Sequence[str], student: str, named: str | None) -> str:
    """The teacher's head: the one that is named, or else the student's namesake or the only one."""
    name = named or (heads[0] if len(heads) == 1 else student)
    if name not in heads:
        hint = suggest(name, heads, noun="heads")
        raise PalmError(f"The teacher has no head {name!r}. {hint} Name one as its `head`.")
    return name


class Teacher:
    """One head of a saved model, checked against the head that is to learn from it.

    It reads each row with its own tokenizer, and its labels are matched by name.
    """

    def __init__(
        self, routes: Mapping[str, Route], student: Route, head: str, spec: TeacherSpec
    ) -> None:
        by_head = {name: route for route in routes.values() for name in route.targets}
        self.head = choose_head(list(by_head), head, spec.head)
        self.reader: Reader = by_head[self.head].reader
        self.target: Any = by_head[self.head].targets[self.head]
        self._student_reader = student.reader
        self._student: Any = student.targets[head]
        self._source = Source(f"The teacher of head {head!r}")
        self._temperature = spec.temperature
        self.kind = kind_of(self._student)
        self._check()
        theirs = getattr(self.target, "ids", {})
        ours = getattr(self._student, "labels", [])
        self._columns = np.array([theirs.get(label, -1) for label in ours], np.int64)

    def warnings(self) -> Iterator[str]:
        ours, theirs = (getattr(target, "labels", []) for target in (self._student, self.target))
        if unknown := [label for label in ours if label not in theirs]:
            yield f"{self._source.name} lacks the labels {shown(unknown)}, so never teaches them."
        if further := [label for label in theirs if label not in ours]:
            yield (
                f"{self._source.name} also has the labels {shown(further)}, which are left out. "
                "To learn them too, list them in the head's `labels`."
            )
        yield from self._source.warnings()

    def lessons(
        self, examples: Sequence[Example], runtime: Runtime, batch_size: int
    ) -> list[np.ndarray]:
        """For each example, what the student should give for each of its windows or tokens.

        That is probabilities, or a standardised value, and NaN where there is nothing to learn.
        """
        route = Route(self.reader, {self.head: self.target})
        read = self.reader.encode([self._row(example) for example in examples]) if examples else []
        outputs = run_examples(runtime, [(route, example) for example in read], batch_size)
        teach: Callable[..., np.ndarray] = self._tokens if self.kind == "tag" else self._windows
        return [
            teach(ours, theirs, output[self.head])
            for ours, theirs, output in zip(examples, read, outputs, strict=True)
        ]

    def _check(self) -> None:
        ours, theirs, whose = self._student, self.target, f"The teacher's head {self.head!r}"
        if self.kind is None:
            raise PalmError(f"Only these heads can have a teacher: {', '.join(KINDS.values())}.")
        if kind_of(theirs) != self.kind:
            raise PalmError(f"{whose} is no {self.kind} head. Name one that is as its `head`.")
        if self.kind == "regress" and self._temperature != 1:
            raise PalmError("A teacher's `temperature` has no effect on a regress head. Remove it.")
        if bool(self.reader.text_pair) != bool(self._student_reader.text_pair):
            reads = "a pair of texts" if self.reader.text_pair else "one text"
            raise PalmError(f"{whose} reads {reads}, and this task does not. Choose another.")
        if self.kind != "regress" and len(ours.ids.keys() & theirs.ids) < ours.fewest_labels:
            raise PalmError(
                f"{whose} has the labels {shown(theirs.labels)}, and this head "
                f"{shown(ours.labels)}. They are matched by name, so spell them alike."
            )
        if self.kind == "tag" and len({ours.scheme, theirs.scheme} - {"auto"}) > 1:
            raise PalmError(
                f"{whose} spells tags in {theirs.scheme}, and this head in {ours.scheme}. "
                "Give both the same `scheme`."
            )

    def _row(self, example: Example) -> Row:
        """The student's texts under the teacher's column names. Words stay as they were split."""
        row, ours = example.row, self._student_reader
        labels = {row.column(t.label) for t in self.reader.targets.values() if t.label}
        values = {column: value for column, value in row.items() if column not in labels}
        for key in ("text", "text_pair") if ours.text_pair else ("text",):
            own = row.column(getattr(ours, key) or key) or row.column(key)
            text = example.words if self.kind == "tag" else row[own] if own else example.text
            values[getattr(self.reader, key) or key] = text
        return Row(values, self._source, row.line)

    def _windows(self, ours: Example, theirs: Example, outputs: Sequence[Arrays]) -> np.ndarray:
        if self.kind == "regress":
            value = self.target.decode(outputs, theirs)["value"]
            first = np.array((value - self._student.mean) / self._student.scale)
        elif self.kind == "multilabel":
            first = sigmoid(outputs[0]["logits"] / self._temperature)[self._columns]
            first[self._columns < 0] = np.nan
        else:
            first = self._shares(outputs[0]["logits"])
        lesson = np.full((len(ours.windows), *first.shape), np.nan, np.float32)
        lesson[0] = first
        return lesson

    def _tokens(self, ours: Example, theirs: Example, outputs: Sequence[Arrays]) -> np.ndarray:
        starts, tokens = [], 0
        for window in ours.windows:
            starts += [tokens + start for start in window.word_starts]
            tokens += len(window.ids)
        lesson = np.full((tokens, len(self._columns)), np.nan, np.float32)
        if starts:
            windows = zip(theirs.windows, outputs, strict=True)
            logits = np.concatenate([out["logits"][window.word_starts] for window, out in windows])
            if self.target.crf:
                logits = _marginal_logits(logits, outputs[0]["transitions"])
            lesson[starts] = self._shares(logits)
        return lesson

    def _shares(self, logits: np.ndarray) -> np.ndarray:
        """A softmax over the student's labels."""
        logits = np.where(
            self._columns < 0, -np.inf, logits[..., self._columns] / self._temperature
        )
        powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
        return powers / powers.sum(axis=-1, keepdims=True)


def _marginal_logits(scores: np.ndarray, transitions: np.ndarray) -> np.ndarray:
    """For each word and tag, the log of the summed weights of all paths through it."""
    before, after = np.zeros((2, *scores.shape))
    for word in range(1, len(scores)):
        reached = (before[word - 1] + scores[word - 1])[:, None] + transitions
        before[word] = np.logaddexp.reduce(reached, axis=0)
        after[-word - 1] = np.logaddexp.reduce(transitions + after[-word] + scores[-word], axis=1)
    return before + scores + after

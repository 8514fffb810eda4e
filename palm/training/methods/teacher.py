"""What a saved model says of a student's rows, in the student's terms. No Paddle."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from palm.config.schema import TeacherSpec
from palm.data.example import Example
from palm.data.row import Row, Source
from palm.datasets.codec import Codec
from palm.errors import PalmError, suggest
from palm.inference.passes import Runtime, run_examples
from palm.readers.reader import Reader
from palm.readers.splitting import split_units
from palm.targets.protocols import LearnsSoftLabels, offers


def choose_head(heads: Sequence[str], student: str, named: str | None) -> str:
    """The teacher's head: the one that is named, or else the student's namesake or the only one."""
    name = named or (heads[0] if len(heads) == 1 else student)
    if name not in heads:
        hint = suggest(name, heads, noun="heads")
        raise PalmError(f"The teacher has no head {name!r}. {hint} Name one as its `head`.")
    return name


class Teacher:
    """One head of a saved model, checked against the head that is to learn from it.

    It reads each row with its own tokenizer.
    """

    def __init__(
        self, codecs: Mapping[str, Codec], student: Codec, head: str, spec: TeacherSpec
    ) -> None:
        by_head = {name: codec for codec in codecs.values() for name in codec.targets}
        self.head = choose_head(list(by_head), head, spec.head)
        self.reader: Reader = by_head[self.head].reader
        self.target = by_head[self.head].targets[self.head]
        self._student_reader = student.reader
        self._source = Source(f"The teacher of head {head!r}")
        ours, whose = student.targets[head], f"The teacher's head {self.head!r}"
        if not offers(ours, LearnsSoftLabels):
            raise PalmError(
                "Only these heads can have a teacher: classify, multilabel, regress, tag, and a "
                "plug-in whose target has a `teaching`."
            )
        if getattr(self.target, "teaching", None) is not ours.teaching:
            kind = ours.teaching.kind
            raise PalmError(f"{whose} is no {kind} head. Name one that is as its `head`.")
        if bool(self.reader.text_pair) != bool(student.reader.text_pair):
            reads = "a pair of texts" if self.reader.text_pair else "one text"
            raise PalmError(f"{whose} reads {reads}, and this task does not. Choose another.")
        self.teaching = ours.teaching(ours, self.target, spec.temperature)

    def warnings(self) -> Iterator[str]:
        yield from (f"{self._source.name} {warning}" for warning in self.teaching.warnings())
        yield from self._source.warnings()

    def lessons(
        self, examples: Sequence[Example], runtime: Runtime, batch_size: int
    ) -> list[np.ndarray]:
        """For each example, what the student should give for each of its windows or tokens.

        That is probabilities, or a standardised value, and NaN where there is nothing to learn.
        """
        codec = Codec(self.reader, {self.head: self.target})
        read = self.reader.encode([self._row(example) for example in examples]) if examples else []
        outputs = run_examples(runtime, [(codec, example) for example in read], batch_size)
        lessons = []
        for ours, theirs, output in zip(examples, read, outputs, strict=True):
            given = self.teaching.lesson(ours, theirs, output[self.head])
            sizes = [len(window.ids) if self.teaching.by_word else 1 for window in ours.windows]
            lessons.append(np.full((sum(sizes), *given.shape[1:]), np.nan, np.float32))
            lessons[-1][: len(given)] = given
        return lessons

    def _words(self, example: Example) -> str | list[str]:
        """The text itself if the teacher splits it alike, as a list loses which parts touch."""
        unit = getattr(self.reader.encoder, "unit", "words")
        alike = unit != "words" and split_units(example.text, unit) == example.word_offsets
        return example.text if alike else example.words

    def _row(self, example: Example) -> Row:
        """The student's texts under the teacher's column names. Words stay as they were split."""
        row, ours = example.row, self._student_reader
        labels = {row.column(t.label) for t in self.reader.targets.values() if t.label}
        values = {column: value for column, value in row.items() if column not in labels}
        for key in ("text", "text_pair") if ours.text_pair else ("text",):
            own = row.column(getattr(ours, key) or key) or row.column(key)
            text = (
                self._words(example) if self.teaching.by_word else row[own] if own else example.text
            )
            values[getattr(self.reader, key) or key] = text
        return Row(values, self._source, row.line)

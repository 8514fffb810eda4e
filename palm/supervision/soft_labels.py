"""A teacher's outputs for some rows, as label arrays in the student's terms."""

from collections.abc import Iterator, Mapping, Sequence
from tempfile import TemporaryFile

import numpy as np

from palm.attrs import Arrays
from palm.data.example import Example
from palm.data.row import Row, Source
from palm.datasets.codec import Codec
from palm.datasets.rows import Rows
from palm.errors import PalmError, suggest
from palm.inference.passes import run_examples
from palm.readers.splitting import split_units
from palm.supervision.sources import Loaded, Teacher
from palm.targets.protocols import LearnsSoftLabels, offers

_BATCH = 32


def choose_head(heads: Sequence[str], student: str, named: str | None) -> str:
    """The teacher's head: the one that is named, or else the student's namesake or the only one."""
    name = named or (heads[0] if len(heads) == 1 else student)
    if name not in heads:
        hint = suggest(name, heads, noun="heads")
        raise PalmError(f"The teacher has no head {name!r}. {hint} Name one as its `head`.")
    return name


class Labeller:
    """A teacher's head, checked against the student's. It reads rows with its own tokenizer."""

    def __init__(
        self, teacher: Teacher, codecs: Mapping[str, Codec], student: Codec, head: str
    ) -> None:
        self._output, self._student_reader = teacher.output, student.reader
        codec = next(codec for codec in codecs.values() if teacher.output in codec.targets)
        self._reader, theirs = codec.reader, codec.targets[teacher.output]
        self._codec = Codec(codec.reader, {teacher.output: theirs})
        self._source = Source(f"The teacher of head {head!r}")
        ours, whose = student.targets[head], f"The teacher's head {teacher.output!r}"
        if not offers(ours, LearnsSoftLabels):
            raise PalmError(
                "Only these heads can have a teacher: classify, multilabel, regress, tag, and a "
                "plug-in whose target has a `teaching`."
            )
        if getattr(theirs, "teaching", None) is not ours.teaching:
            kind = ours.teaching.kind
            raise PalmError(f"{whose} is no {kind} head. Name one that is as its `head`.")
        if bool(codec.reader.text_pair) != bool(student.reader.text_pair):
            reads = "a pair of texts" if codec.reader.text_pair else "one text"
            raise PalmError(f"{whose} reads {reads}, and this task does not. Choose another.")
        self._teaching = ours.teaching(ours, theirs, teacher.temperature / teacher.sharpness)

    def warnings(self) -> Iterator[str]:
        """Of labels that only one side has."""
        return (f"{self._source.name} {warning}" for warning in self._teaching.warnings())

    def notes(self) -> list[str]:
        """Of what it has cut or could not read in the rows so far."""
        return self._source.warnings()

    def label(self, rows: Rows, model: Loaded) -> Arrays:
        """What the student should give for each window or token, and NaN where there is nothing.

        That is probabilities, or a standardised value.
        """
        parts = []
        for examples in rows.examples():
            read = examples
            if self._reader is not self._student_reader:
                read = self._reader.encode([self._row(example) for example in examples])
            outputs = run_examples(model.runtime, [(self._codec, one) for one in read], _BATCH)
            for ours, theirs, output in zip(examples, read, outputs, strict=True):
                given = self._teaching.lesson(ours, theirs, output[self._output])
                size = sum(len(w.ids) if self._teaching.by_word else 1 for w in ours.windows)
                parts.append(np.full((size, *given.shape[1:]), np.nan, np.float32))
                parts[-1][: len(given)] = given
        return {"soft": np.concatenate(parts)}

    def _words(self, example: Example) -> str | list[str]:
        """The text itself if the teacher splits it alike, as a list loses which parts touch."""
        unit = getattr(self._reader.encoder, "unit", "words")
        alike = unit != "words" and split_units(example.text, unit) == example.word_offsets
        return example.text if alike else example.words

    def _row(self, example: Example) -> Row:
        """The student's texts under the teacher's column names. Words stay as they were split."""
        row, ours, by_word = example.row, self._student_reader, self._teaching.by_word
        labels = {row.column(t.label) for t in self._reader.targets.values() if t.label}
        values = {column: value for column, value in row.items() if column not in labels}
        for key in ("text", "text_pair") if ours.text_pair else ("text",):
            own = row.column(getattr(ours, key) or key) or row.column(key)
            text = self._words(example) if by_word else row[own] if own else example.text
            values[getattr(self._reader, key) or key] = text
        return Row(values, self._source, row.line)


def token_vectors(rows: Rows, model: Loaded, task: str) -> Arrays:
    """Every token's vector, for hidden-state distillation. They lie in a file, as they are many."""
    assert model.token_vectors
    with TemporaryFile() as file:
        for start in range(0, len(rows), _BATCH):
            some = np.arange(start, min(start + _BATCH, len(rows)))
            for batch in rows.dataset.batches(some, limit=_BATCH, seed=0, epoch=0):
                vectors = model.token_vectors(batch.inputs, task)
                file.write(vectors[batch.inputs["attention_mask"] == 1].astype(np.float16).data)
        file.flush()
        return {"soft": np.memmap(file, np.float16, "r").reshape(-1, vectors.shape[-1])}

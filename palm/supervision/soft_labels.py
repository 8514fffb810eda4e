"""A teacher's outputs for some rows, as label arrays in the student's terms."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from palm.attrs import Arrays
from palm.data.example import Example
from palm.data.row import Row, Source
from palm.datasets.arrays import Shelf
from palm.datasets.codec import Codec
from palm.datasets.labels import shelve_labels
from palm.datasets.rows import Rows
from palm.errors import PalmError, suggest
from palm.inference.manifest import Manifest
from palm.inference.passes import run_examples
from palm.readers.splitting import split_units
from palm.supervision.sources import Loaded, Teacher
from palm.targets import Classes, Extractions, Trees
from palm.targets.classes.weights import LEAST_WEIGHT
from palm.targets.extractions.findings import Extraction, with_findings
from palm.targets.protocols import LearnsSoftLabels, offers
from palm.targets.teaching import Teaching

_BATCH = 32


def choose_head(heads: Sequence[str], student: str, named: str | None) -> str:
    """The teacher's head: the one that is named, or else the student's namesake or the only one."""
    name = named or (heads[0] if len(heads) == 1 else student)
    if name not in heads:
        hint = suggest(name, heads, noun="heads")
        raise PalmError(f"The teacher has no head {name!r}. {hint} Name one as its `head`.")
    return name


class TeacherHead:
    """One head of a teacher, which reads a student's rows with its own tokenizer."""

    def __init__(self, output: str, codecs: Mapping[str, Codec], student: Codec, head: str) -> None:
        codec = next(codec for codec in codecs.values() if output in codec.targets)
        self.output, self.reader, self.target = output, codec.reader, codec.targets[output]
        self.student, self.head = student, head
        self.source = Source(f"The teacher of head {head!r}")
        """Where it notes what it has cut or could not read."""
        if bool(codec.reader.text_pair) != bool(student.reader.text_pair):
            reads = "a pair of texts" if codec.reader.text_pair else "one text"
            raise PalmError(
                f"The teacher's head {output!r} reads {reads}, and this task does not. Choose "
                "another."
            )

    def run(
        self, examples: Sequence[Example], model: Loaded, *, by_word: bool
    ) -> Iterator[tuple[Example, list[Arrays]]]:
        """Each example as the teacher reads it, with its outputs."""
        if self.reader is not self.student.reader:
            examples = self.reader.encode([self._row(example, by_word) for example in examples])
        codec = Codec(self.reader, {self.output: self.target})
        outputs = run_examples(model.runtime, [(codec, one) for one in examples], _BATCH)
        return zip(examples, (output[self.output] for output in outputs), strict=True)

    def _words(self, example: Example) -> str | list[str]:
        """The text itself if the teacher splits it alike, as a list loses which parts touch."""
        unit = getattr(self.reader.encoder, "unit", "words")
        alike = unit != "words" and split_units(example.text, unit) == example.word_offsets
        return example.text if alike else example.words

    def _row(self, example: Example, by_word: bool) -> Row:
        """The student's texts under the teacher's column names. Words stay as they were split."""
        row, ours = example.row, self.student.reader
        labels = {row.column(t.label) for t in self.reader.targets.values() if t.label}
        values = {column: value for column, value in row.items() if column not in labels}
        for key in ("text", "text_pair") if ours.text_pair else ("text",):
            own = row.column(getattr(ours, key) or key) or row.column(key)
            text = self._words(example) if by_word else row[own] if own else example.text
            values[getattr(self.reader, key) or key] = text
        return Row(values, self.source, row.line)


def teaching_of(theirs: TeacherHead, teacher: Teacher) -> Teaching:
    """What turns the teacher's outputs into the student's soft labels, if the two heads fit."""
    ours = theirs.student.targets[theirs.head]
    if not offers(ours, LearnsSoftLabels):
        raise PalmError(
            "Only these heads can have a teacher: classify, multilabel, regress, tag, and a "
            "plug-in whose target has a `teaching`."
        )
    if getattr(theirs.target, "teaching", None) is not ours.teaching:
        raise PalmError(
            f"The teacher's head {theirs.output!r} is no {ours.teaching.kind} head. Name one that "
            "is as its `head`."
        )
    return ours.teaching(ours, theirs.target, teacher.temperature / teacher.sharpness)


def soft_labels(rows: Rows, model: Loaded, theirs: TeacherHead, teacher: Teacher) -> Arrays:
    """Probabilities or a standardised value for each window or token; NaN where there is none."""
    student, parts = rows.codec.targets[theirs.head], []
    if teacher.is_earlier:
        teaching = theirs.target.teaching(theirs.target, theirs.target, teacher.temperature)  # type: ignore[attr-defined]
    else:
        teaching = teaching_of(theirs, teacher)
    for examples in rows.examples():
        said = theirs.run(examples, model, by_word=teaching.by_word)
        for ours, (read, outputs) in zip(examples, said, strict=True):
            given = teaching.lesson(ours, read, outputs)
            size = sum(len(window.ids) if teaching.by_word else 1 for window in ours.windows)
            parts.append(np.full((size, *given.shape[1:]), np.nan, np.float32))
            parts[-1][: len(given)] = given
    soft = np.concatenate(parts)
    if teacher.is_earlier:
        soft = _under_new_names(soft, teaching, student)
    if isinstance(student, Classes) and student.class_weights and not _is_weighted(theirs, teacher):
        # By Bayes' rule, weighing a class multiplies its odds.
        soft *= student.label_weights.clip(min=LEAST_WEIGHT) ** (1 / teacher.temperature)
        soft /= soft.sum(axis=1, keepdims=True)
    return {"soft": soft}


def _is_weighted(theirs: TeacherHead, teacher: Teacher) -> bool:
    """Whether the teacher was trained with class weights, which its answers then show already."""
    model = teacher.model
    layer = model.heads()[model.owner(theirs.output)].layer if isinstance(model, Manifest) else None
    saved = layer and layer.options.get("class_weights")
    return bool(saved or getattr(theirs.target, "class_weights", None))


def _under_new_names(soft: np.ndarray, teaching: Teaching, student: Any) -> np.ndarray:
    """Merged labels' probabilities add. There is none where a dropped class is the likeliest."""
    renamed = np.zeros((len(soft), len(student.labels)), np.float32)
    names = [student.name_now(label) for label in teaching.teacher.labels]
    for column, name in enumerate(names):
        if name is not None:
            renamed[:, student.ids[name]] += soft[:, column]
    if teaching.form == "sigmoid":
        renamed[:, [label not in names for label in student.labels]] = np.nan
        return renamed.clip(max=1)
    is_dropped = np.array([name is None for name in names])
    renamed[is_dropped[soft.argmax(axis=1)] | np.isnan(soft[:, 0])] = np.nan
    return renamed / renamed.sum(axis=1, keepdims=True)


def hard_labels(rows: Rows, model: Loaded, theirs: TeacherHead, teacher: Teacher) -> Arrays:
    """An extract or parse head's own label arrays, from the teacher's answers.

    It has too many candidates for each to get a soft label.
    """
    ours = rows.codec.targets[theirs.head]
    assert isinstance(ours, Extractions | Trees)
    columns: dict[str, Any] = {"label": "relations", "head": "heads"}
    if isinstance(ours, Extractions):
        has_relations = ours.relation_labels and (ours.relations or teacher.is_earlier)
        columns = {"label": "spans", "relations": "relations" if has_relations else None}
        columns |= {"offsets": None}
    of_answers = type(ours)(**ours.options() | columns)
    of_answers.settle()
    of_answers.read_as(ours.edits if teacher.is_earlier else {})
    shelf, completes = Shelf(), isinstance(ours, Extractions) and lacks_old_labels(ours, teacher)
    for examples in rows.examples():
        said, answered = theirs.run(examples, model, by_word=isinstance(ours, Trees)), []
        for example, (read, outputs) in zip(examples, said, strict=True):
            answer = theirs.target.decode(outputs, read)
            if completes and isinstance(gold := ours.gold(example), Extraction):
                answer = with_findings(answer, gold)
            answered.append(replace(example, row=Row(answer, Source(""), 0)))
        shelve_labels(shelf, theirs.head, of_answers, answered)
    return shelf.take()


def lacks_old_labels(target: Any, teacher: Teacher) -> bool:
    """Rows that never have an old label were annotated for the new ones alone."""
    return bool(teacher.new_labels) and target.counts.keys() <= {*teacher.new_labels, "O"}


def token_vectors(rows: Rows, model: Loaded, task: str) -> Arrays:
    """Every token's vector, for hidden-state distillation. They lie in a file, as they are many."""
    assert model.token_vectors
    with TemporaryFile() as file:
        for batch in rows.dataset.in_order(_BATCH):
            vectors = model.token_vectors(batch.inputs, task)
            file.write(vectors[batch.inputs["attention_mask"] == 1].astype(np.float16).data)
        file.flush()
        return {"soft": np.memmap(file, np.float16, "r").reshape(-1, vectors.shape[-1])}

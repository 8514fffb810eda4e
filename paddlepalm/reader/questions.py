"""The reader of questions on passages."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from paddlepalm.bridge.arguments import whole
from paddlepalm.bridge.declarations import Arrays, Declared, integers
from paddlepalm.reader.file_reader import FileReader
from palm.data.example import NO_OFFSET, Window
from palm.data.row import Row, Source
from palm.readers import cells
from palm.readers.encodings.encoding import Texts
from palm.readers.encodings.question import QuestionEncoding
from palm.readers.formats import read_rows
from palm.targets.answers.forms import locate, read_answers

FIRST_ID = 1_000_000_000
_CHUNK = 1000

Span = tuple[int, int]


class Question(NamedTuple):
    qas_id: Any
    question_text: str
    context: str


@dataclass(slots=True)
class Feature:
    """One window. `doc_start` is how many of the passage's tokens come before it."""

    unique_id: int
    example_index: int
    doc_start: int
    window: Window
    start_position: int = 0
    end_position: int = 0

    @property
    def token_ids(self) -> list[int]:
        return self.window.ids

    @property
    def segment_ids(self) -> list[int]:
        return self.window.types

    @property
    def passage(self) -> list[int]:
        """The positions that hold the passage."""
        return [at for at, offset in enumerate(self.window.offsets) if offset != NO_OFFSET]


class MRCReader(FileReader):
    """A file in SQuAD's layout. `num_examples` counts windows."""

    _always = ("token_ids", "input_mask")

    def __init__(
        self,
        vocab_path: str | Path,
        max_len: int,
        max_query_len: int,
        doc_stride: int,
        tokenizer: str = "wordpiece",
        lang: str = "en",
        seed: int | None = None,
        do_lower_case: bool = False,
        remove_noanswer: bool = True,
        phase: str = "train",
    ) -> None:
        super().__init__(vocab_path, max_len, tokenizer, lang, seed, do_lower_case, phase)
        room = self.max_len - self.vocabulary.pair.size
        self._stride = min(whole("doc_stride", doc_stride), room)
        longest = min(whole("max_query_len", max_query_len), room - 1)
        self._encoding = QuestionEncoding(self.vocabulary, {}, self.max_len, self._stride, longest)
        self._remove_noanswer = remove_noanswer
        self._questions: list[Question] = []

    def load_data(
        self,
        input_file: str | Path,
        batch_size: int,
        num_epochs: int | None = None,
        file_format: str = "csv",
        shuffle_train: bool = True,
    ) -> None:
        super().load_data(input_file, batch_size, num_epochs, file_format, shuffle_train)

    def get_epoch_outputs(self) -> dict[str, Any]:
        return {"examples": self._questions, "features": self._items}

    def _own_outputs(self) -> Declared:
        names = ("start_positions", "end_positions") if self.for_training else ("unique_ids",)
        return {name: integers(1) for name in names}

    def _read(self, source: Source) -> list[Row]:
        return list(read_rows(source, format="squad"))

    def _encode(self, rows: list[Row]) -> list[Feature]:
        questions = [Question(r["id"], _text(r, "question"), _text(r, "context")) for r in rows]
        if not self.for_training:
            _check_ids(rows)
        features: list[Feature] = []
        # In chunks, as a training file's offsets would not fit in memory and are not kept.
        for first in range(0, len(rows), _CHUNK):
            indexes = range(first, min(first + _CHUNK, len(rows)))
            cut = [self._cut(rows[index], questions[index]) for index in indexes]
            examples = self._encoding.encode([texts for texts, _ in cut])
            for index, example, (_, answer) in zip(indexes, examples, cut, strict=True):
                held = sum(offset != NO_OFFSET for offset in example.windows[0].offsets)
                found = [
                    Feature(0, index, number * min(self._stride, held), window)
                    for number, window in enumerate(example.windows)
                ]
                features += self._label(found, answer, example.row) if self.for_training else found
        for number, feature in enumerate(features):
            feature.unique_id = FIRST_ID + number
        self._questions = questions
        return features

    def _cut(self, row: Row, question: Question) -> tuple[Texts, Span | None]:
        """The texts to encode and the answer's place, at whose edges tokens then begin and end."""
        context, span = question.context, None
        answers = read_answers(row, "answers") if self.for_training else []
        if answers is None:
            raise row.error(f"{question.qas_id!r} has no `answers`, which training needs.")
        if len(answers) > 1:
            row.note("questions with several answers, trained on the first")
        if answers and (span := locate(answers[0], context, row)) and self.vocabulary.is_wordpiece:
            start, end = span
            context = f"{context[:start]} {context[start:end]} {context[end:]}"
            span = start + 1, end + 1
        return Texts(row, question.question_text, context), span

    def _label(self, features: list[Feature], answer: Span | None, row: Row) -> list[Feature]:
        start, end = answer or (0, 0)
        inside = [
            [at for at, (a, b) in enumerate(feature.window.offsets) if a < end and b > start]
            for feature in features
        ]
        pairs = list(zip(features, inside, strict=True))
        size = len({feature.window.offsets[at] for feature, places in pairs for at in places})
        for feature, places in pairs:
            if places and len({feature.window.offsets[at] for at in places}) == size:
                feature.start_position, feature.end_position = places[0], places[-1]
            feature.window.offsets = []
        kept = [f for f in features if f.start_position or not self._remove_noanswer]
        if not kept:
            row.note("questions with no window that holds an answer, skipped")
        return kept

    def _batch(self, items: list[Any], places: np.ndarray, epoch: int) -> Arrays:
        numbers = [(item.unique_id, item.start_position, item.end_position) for item in items]
        columns = np.ascontiguousarray(np.array(numbers, np.int64).T)
        named = zip(("unique_ids", "start_positions", "end_positions"), columns, strict=True)
        return self._pad([item.window for item in items]) | dict(named)


def _text(row: Row, column: str) -> str:
    return cells.as_string(cells.read_text(row, column))


def _check_ids(rows: list[Row]) -> None:
    seen = set()
    for row in rows:
        if str(row["id"]) in seen:
            raise row.error(f"the id {row['id']!r} is used twice, but answers are filed by id.")
        seen.add(str(row["id"]))

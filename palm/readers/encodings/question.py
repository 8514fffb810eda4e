"""A question beside each of the overlapping windows of its passage."""

from collections.abc import Mapping, Sequence
from functools import partial

from palm.data.example import NO_OFFSET, CutExample, Example, Window
from palm.data.row import Row
from palm.errors import PalmError
from palm.readers import cells
from palm.readers.cells import as_string
from palm.readers.encodings.encoding import Client, Encoding, Texts
from palm.readers.tokenizers.tokenizer import Offsets, Tokenizer


class QuestionEncoding(Encoding):
    name = "question"
    purpose = "answers questions"
    takes = ("text_pair", "stride", "max_question_length")
    default_length = 384
    pair_columns = cells.PASSAGE_COLUMNS
    needs_pair = True

    def __init__(
        self,
        tokenizer: Tokenizer,
        targets: Mapping[str, Client],
        max_length: int,
        stride: int | None = None,
        max_question_length: int | None = None,
    ) -> None:
        super().__init__(tokenizer, targets, max_length)
        self.room = max_length - tokenizer.pair.size
        self.check_stride(stride, self.room)
        self.stride = stride
        self.max_question_length = max_question_length or min(64, self.room // 2)
        if self.max_question_length >= self.room:
            raise PalmError(
                f"`reader.max_question_length` is {max_question_length}, which leaves no room for "
                f"the passage in a `max_length` of {max_length}. Set it below {self.room}."
            )

    def text_columns(self, row: Row) -> Sequence[str]:
        return cells.QUESTION_COLUMNS

    def encode(self, texts: Sequence[Texts]) -> list[Example]:
        passages = [as_string(one.second or "") for one in texts]
        # Many questions ask about one passage.
        distinct = list(dict.fromkeys(passages))
        known = dict(zip(distinct, self.tokenizer.ids_with_offsets(distinct), strict=True))
        questions = [as_string(one.first) for one in texts]
        # One more than is kept tells that a question is cut.
        firsts = self.tokenizer.first_ids(questions, self.max_question_length + 1)
        examples = []
        for one, question, passage in zip(texts, questions, passages, strict=True):
            ids, offsets = known[passage]
            asked, rest = firsts[question], len(ids) + self.max_length - self.room
            windows = self._windows(asked[: self.max_question_length], ids, offsets)
            if len(asked) <= self.max_question_length:
                examples.append(Example(one.row, windows, passage, length=len(asked) + rest))
            else:
                one.row.note(f"questions cut to {self.max_question_length} tokens")
                measure = partial(self._uncut_length, question, rest)
                examples.append(CutExample(one.row, windows, passage, measure=measure))
            self.note_windows(examples[-1])
        return examples

    def _uncut_length(self, question: str, rest: int) -> int:
        return len(self.tokenizer.ids([question])[0]) + rest

    def _windows(self, question: list[int], ids: list[int], offsets: Offsets) -> list[Window]:
        template = self.tokenizer.pair
        room = self.room - len(question)
        stride = min(self.stride or max(1, room // 2), room)
        before = [NO_OFFSET] * template.start(question)
        after = [NO_OFFSET] * len(template.specials[-1].ids)
        windows = []
        for start in range(0, max(len(ids) - room, 0) + stride, stride):
            window = template.fill(question, ids[start : start + room])
            window.offsets = before + offsets[start : start + room] + after
            windows.append(window)
        return windows

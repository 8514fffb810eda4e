"""Words in overlapping windows, each word answered for by the window where it is most central."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import accumulate, chain

from palm.data.example import CutExample, Example, Window
from palm.data.row import Row
from palm.readers import cells
from palm.readers.encodings.encoding import Client, Encoding, Texts
from palm.readers.splitting import (
    UNITS,
    count_tags,
    is_unspaced,
    joined_offsets,
    split_units,
    split_words,
)
from palm.readers.tokenizers.tokenizer import Tokenizer

_WORD_OPENERS = ("\u2581", "\u0120")
"""The space before a word, in SentencePiece and in byte-level vocabularies."""


class WordsEncoding(Encoding):
    name = "words"
    purpose = "tags the words of one text"
    takes = ("stride",)

    def __init__(
        self,
        tokenizer: Tokenizer,
        targets: Mapping[str, Client],
        max_length: int,
        stride: int | None = None,
    ) -> None:
        super().__init__(tokenizer, targets, max_length)
        self.room = max_length - tokenizer.single.size
        self.check_stride(stride, self.room)
        self.stride = stride or max(1, self.room // 2)
        self.tag_columns = [t.label for t in targets.values() if self.asked_by(t) and t.label]
        self._first_position = tokenizer.single.start()
        self._space = tokenizer.backend.token_to_id("\u2581")
        self._prefix = getattr(tokenizer.backend.model, "continuing_subword_prefix", None)

    @property
    def unit(self) -> str:
        """The finest that any head needs, which the heads learn after the reader takes them on."""
        units = (getattr(t, "unit", None) for t in self.targets.values())
        return max((unit for unit in units if unit in UNITS), key=UNITS.index, default="words")

    def text_columns(self, row: Row) -> Sequence[str]:
        return cells.WORD_COLUMNS if self._count_tags(row) else cells.TEXT_COLUMNS

    def encode(self, texts: Sequence[Texts]) -> list[Example]:
        unit = self.unit
        examples = [self._split(one, unit) for one in texts]
        words = chain.from_iterable(example.words for example in examples)
        known = self.tokenizer.word_pieces(words, self.max_length + 1)
        for index, example in enumerate(examples):
            pieces = [known[word] for word in example.words]
            if unit != "words":
                self._rejoin(pieces, example)
            whole = self._window(pieces)
            example.length = len(whole.ids)
            if example.length <= self.max_length:
                example.windows = [whole]
                continue
            if any(len(word) > self.room for word in pieces):
                example.row.note(f"rows with a word cut to {self.room} tokens")
                pieces = [word[: self.room] for word in pieces]
                example = examples[index] = CutExample(
                    example.row,
                    [],
                    example.text,
                    example.words,
                    example.word_offsets,
                    measure=partial(self._uncut_length, example.words),
                )
            example.windows = self._windows(pieces)
            self.note_windows(example)
        return examples

    def _uncut_length(self, words: list[str]) -> int:
        known = self.tokenizer.word_pieces(words)
        return self.tokenizer.single.size + sum(len(known[word]) for word in words)

    def _split(self, texts: Texts, unit: str) -> Example:
        row, text, _ = texts
        if not isinstance(text, str):
            return Example(row, [], " ".join(text), text, joined_offsets(text))
        count = self._count_tags(row)
        offsets = split_words(text, count) if count else split_units(text, unit)
        return Example(row, [], text, [text[start:end] for start, end in offsets], offsets)

    def _rejoin(self, pieces: list[list[int]], example: Example) -> None:
        """Each unit was tokenised alone. Spell those inside a word so, as the spaces tell much."""
        words, offsets = example.words, example.word_offsets
        for at in range(1, len(words)):
            if offsets[at - 1][1] == offsets[at][0]:
                pieces[at] = self._continued(pieces[at], words[at], words[at - 1])

    def _continued(self, ids: list[int], word: str, before: str) -> list[int]:
        find, first = self.tokenizer.backend.token_to_id, self.tokenizer.token(ids[0])
        if first.startswith(_WORD_OPENERS):
            if len(first) == 1:
                return ids[1:] or ids
            inner = find(first[1:])
        elif self._prefix and all(w[0].isalnum() and not is_unspaced(w) for w in (before, word)):
            inner = find(self._prefix + (word if ids[0] == self.tokenizer.unk_id else first))
        else:
            return ids
        return ids if inner is None else [inner, *ids[1:]]

    def _count_tags(self, row: Row) -> int | None:
        return next(filter(None, map(count_tags, map(row.value, self.tag_columns))), None)

    def _windows(self, pieces: list[list[int]]) -> list[Window]:
        before = list(accumulate(map(len, pieces), initial=0))
        windows: list[Window] = []
        start = answered = 0
        while answered < len(pieces):
            end = bisect_right(before, before[start] + self.room) - 1
            following = end
            if end < len(pieces):
                # A stride on, but far enough to fit a new word and not so far as to skip one.
                wanted = max(before[start] + self.stride, before[end + 1] - self.room)
                following = min(bisect_left(before, wanted), end)
            middle = (following + end) // 2
            window = self._window(pieces[start:end])
            window.first_word = answered
            starts, first, last = window.word_starts, answered - start, middle - start
            window.word_starts, window.context = starts[first:last], (starts[:first], starts[last:])
            windows.append(window)
            start, answered = following, middle
        return windows

    def _window(self, pieces: list[list[int]]) -> Window:
        ids: list[int] = []
        starts, first = [], self._first_position
        for word in pieces:
            starts.append(first + len(ids) + (word[0] == self._space and self._is_unspaced(word)))
            ids += word
        window = self.tokenizer.single.fill(ids)
        window.word_starts = starts
        return window

    def _is_unspaced(self, word: list[int]) -> bool:
        """SentencePiece opens every Chinese word with one bare space, which can carry no tag."""
        return len(word) > 1 and is_unspaced(self.tokenizer.token(word[1]))

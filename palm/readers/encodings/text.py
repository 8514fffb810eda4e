"""A text or a joined pair, two such pairs to be ranked, and a pair whose texts are read apart."""

from collections.abc import Mapping, Sequence, Sized
from functools import partial
from itertools import chain, count
from typing import ClassVar

from palm.data.example import CutExample, Example, Window
from palm.errors import PalmError
from palm.readers.cells import as_string, read_text
from palm.readers.encodings.encoding import Client, Encoding, Texts
from palm.readers.tokenizers.tokenizer import Template, Tokenizer

Reading = tuple[str, ...]
"""The text, or the two texts that share their windows."""

_MOST_OVERLAP = 32
"""Tokens. Most sentences are shorter, and so stand whole in some window."""


class TextEncoding(Encoding):
    """A text of over `max_length` tokens is read in overlapping windows of `window`, or cut."""

    name = "text"
    purpose = "reads each text as a whole"
    takes: ClassVar[tuple[str, ...]] = ("text_pair", "window", "stride")

    def __init__(
        self,
        tokenizer: Tokenizer,
        targets: Mapping[str, Client],
        max_length: int,
        window: int | None = None,
        stride: int | None = None,
    ) -> None:
        super().__init__(tokenizer, targets, max_length)
        self.window_length, self.stride = window or max_length, stride
        self.check_stride(stride, self.window_length - tokenizer.single.size)

    def encode(self, texts: Sequence[Texts]) -> list[Example]:
        of_rows = [self.readings(one) for one in texts]
        if self.splits_pairs:
            of_rows = [[(text,) for text in chain(*readings)] for readings in of_rows]
        if self.tokenizer_of(0).gap or self.tokenizer_of(1).gap:
            of_rows = [list(map(self._after_prefix, count(), readings)) for readings in of_rows]
        strings = list(set(chain.from_iterable(chain.from_iterable(of_rows))))
        if self.pools:
            known = dict(zip(strings, self.tokenizer.ids(strings), strict=True))
        else:
            # One more than can fit tells that a text is cut.
            known = self.tokenizer.first_ids(strings, self.max_length + 1)
        return [self._example(one, own, known) for one, own in zip(texts, of_rows, strict=True)]

    def readings(self, texts: Texts) -> list[Reading]:
        first = as_string(texts.first)
        return [(first,) if texts.second is None else (first, as_string(texts.second))]

    def tokenizer_of(self, reading: int) -> Tokenizer:
        """The one with the prefix of a row's nth reading."""
        return self.tokenizer

    def stride_for(self, room: int) -> int:
        """The tokens between the starts of a text's parts, each of which has `room` tokens."""
        return min(self.stride or room - min(room // 4, _MOST_OVERLAP), room)

    def _after_prefix(self, at: int, reading: Reading) -> Reading:
        return (self.tokenizer_of(at).gap + reading[0], *reading[1:])

    def _template(self, at: int, reading: Reading) -> Template:
        tokenizer = self.tokenizer_of(at)
        return tokenizer.single if len(reading) == 1 else tokenizer.pair

    def _example(
        self, texts: Texts, readings: list[Reading], known: dict[str, list[int]]
    ) -> Example:
        row, text, windows, longest = texts.row, as_string(texts.first), [], 0
        for at, reading in enumerate(readings):
            template, ids = self._template(at, reading), [known[one] for one in reading]
            length = template.size + sum(map(len, ids))
            if length <= self.max_length:
                windows.append(template.fill(*ids))
            elif self.pools:
                windows += self._windows(template, ids)
            else:
                windows.append(self._cut(template, ids, reading))
            longest = max(longest, length)
        if longest > self.max_length:
            if not self.pools:
                row.note(f"rows cut to {self.max_length} tokens")
                return CutExample(row, windows, text, measure=partial(self._uncut_length, readings))
            self.note_unread(row, self.targets)
        return Example(row, windows, text, length=longest)

    def _windows(self, template: Template, texts: list[list[int]]) -> list[Window]:
        """Of a pair, a text that fits in half a window stands beside every part of the other.

        Where both are longer, their parts go side by side, from their beginnings to their ends.
        """
        parts = list(map(self._parts, texts, _rooms(texts, self.window_length - template.size)))
        most = max(map(len, parts))
        windows = [
            template.fill(*(own[at * len(own) // most] for own in parts)) for at in range(most)
        ]
        for window in windows[1:]:
            window.continues = True
        return windows

    def _parts(self, ids: list[int], room: int) -> list[list[int]]:
        """The last one ends with the text and is full too, as a few tokens alone would mislead."""
        if (last := len(ids) - room) <= 0:
            return [ids]
        return [ids[at : at + room] for at in (*range(0, last, self.stride_for(room)), last)]

    def _cut(self, template: Template, texts: list[list[int]], reading: Reading) -> Window:
        # An odd token goes to the longer of two texts, which their beginnings may not tell.
        if len(texts) == 2 and min(map(len, texts)) > self.max_length:
            texts = [self.tokenizer.ids([text])[0] for text in reading]
        rooms = _rooms(texts, self.max_length - template.size)
        return template.fill(*(ids[:room] for ids, room in zip(texts, rooms, strict=True)))

    def _uncut_length(self, readings: list[Reading]) -> int:
        return max(
            self._template(at, reading).size + sum(map(len, self.tokenizer.ids(reading)))
            for at, reading in enumerate(readings)
        )


class PairwiseEncoding(TextEncoding):
    name = "pairwise"
    purpose = "ranks pairs of texts"
    alone = "reads each row twice, with a better and a worse text"
    needs_pair = True
    together = 2

    def readings(self, texts: Texts) -> list[Reading]:
        [better], row, column = super().readings(texts), texts.row, self._negative_column()
        if row.value(column) in (None, "", []):
            return [better]
        return [better, (better[0], as_string(read_text(row, row.column(column) or column)))]

    def _negative_column(self) -> str:
        columns = {target.label for target in self.targets.values()}
        column = columns.pop()
        if columns or column is None:
            raise PalmError("The pairwise heads of one task must name the same `label` column.")
        return column


class ApartEncoding(TextEncoding):
    purpose = "reads the two texts of a pair apart"
    alone = "reads each text of a pair by itself"
    takes = (*TextEncoding.takes, "pair_prefix")
    apart = True
    together = 2

    def __init__(
        self,
        tokenizer: Tokenizer,
        targets: Mapping[str, Client],
        max_length: int,
        pair_prefix: str | None = None,
        **windows: int,
    ) -> None:
        super().__init__(tokenizer, targets, max_length, **windows)
        self._second = tokenizer if pair_prefix is None else tokenizer.with_prefix(pair_prefix)

    def tokenizer_of(self, reading: int) -> Tokenizer:
        return self._second if reading else self.tokenizer

    def encode(self, texts: Sequence[Texts]) -> list[Example]:
        examples = super().encode(texts)
        for example, one in zip(examples, texts, strict=True):
            example.text_pair = as_string(one.second or "")
        return examples

    def readings(self, texts: Texts) -> list[Reading]:
        first, second = as_string(texts.first), as_string(texts.second or "")
        return [(first,), (second,)] if second.strip() else [(first,)]


def _rooms(texts: Sequence[Sized], room: int) -> list[int]:
    """Each text's share of a window, when tokens are taken from the longer of two."""
    if len(texts) == 1:
        return [room]
    first, second = map(len, texts)
    kept = min(first, max((room + (first > second)) // 2, room - second))
    return [kept, room - kept]

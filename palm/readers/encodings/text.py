"""One text or a pair in a single window, two such pairs to be ranked, and a pair in two."""

from collections.abc import Sequence
from functools import partial
from itertools import chain

from palm.data.example import CutExample, Example, Window
from palm.data.row import Row
from palm.errors import PalmError
from palm.readers.cells import as_string, read_text
from palm.readers.encodings.encoding import Encoding, Texts

Reading = tuple[str, ...]
"""The text or the two texts of one window."""


class TextEncoding(Encoding):
    name = "text"
    purpose = "reads each row in one window"
    takes = ("text_pair",)

    def encode(self, texts: Sequence[Texts]) -> list[Example]:
        of_rows = [self.readings(one) for one in texts]
        strings = chain.from_iterable(chain.from_iterable(of_rows))
        # One more than can fit tells that a text is cut.
        known = self.tokenizer.first_ids(strings, self.max_length + 1)
        examples = []
        for one, readings in zip(texts, of_rows, strict=True):
            windows, length = [], 0
            for reading in readings:
                window, least = self.window(*self._ids(reading, known))
                windows.append(window)
                length = max(length, least)
            if length <= self.max_length:
                examples.append(Example(one.row, windows, readings[0][0], length=length))
            else:
                self.note_cut(one.row)
                measure = partial(self._uncut_length, readings)
                examples.append(CutExample(one.row, windows, readings[0][0], measure=measure))
        return examples

    def readings(self, texts: Texts) -> list[Reading]:
        first = as_string(texts.first)
        return [(first,) if texts.second is None else (first, as_string(texts.second))]

    def window(self, first: list[int], second: list[int] | None = None) -> tuple[Window, int]:
        """The window, and the length that it would have had uncut."""
        template = self.tokenizer.single if second is None else self.tokenizer.pair
        specials = template.size
        room = self.max_length - specials
        if second is None:
            return template.fill(first[:room]), len(first) + specials
        kept = _longest_first(len(first), len(second), room)
        window = template.fill(first[:kept], second[: room - kept])
        return window, len(first) + len(second) + specials

    def note_cut(self, row: Row) -> None:
        row.note(f"rows cut to {self.max_length} tokens")

    def _ids(self, reading: Reading, known: dict[str, list[int]]) -> list[list[int]]:
        ids = [known[text] for text in reading]
        # An odd token goes to the longer of two texts, which their beginnings may not tell.
        if len(ids) == 2 and min(map(len, ids)) > self.max_length:
            return [self.tokenizer.ids([text])[0] for text in reading]
        return ids

    def _uncut_length(self, readings: list[Reading]) -> int:
        return max(self.window(*self.tokenizer.ids(reading))[1] for reading in readings)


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
    apart = True
    together = 2

    def encode(self, texts: Sequence[Texts]) -> list[Example]:
        examples = super().encode(texts)
        for example, one in zip(examples, texts, strict=True):
            example.text_pair = as_string(one.second or "")
        return examples

    def readings(self, texts: Texts) -> list[Reading]:
        first, second = as_string(texts.first), as_string(texts.second or "")
        return [(first,), (second,)] if second.strip() else [(first,)]


def _longest_first(first: int, second: int, room: int) -> int:
    """How many tokens the first text keeps when tokens are taken from the longer of the two."""
    half = (room + (first > second)) // 2
    return min(first, max(half, room - second))

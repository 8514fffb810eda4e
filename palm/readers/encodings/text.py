"""One text or a pair in a single window, and two such pairs to be ranked."""

from collections.abc import Sequence

from palm.data.example import Example, Window
from palm.data.row import Row
from palm.errors import PalmError
from palm.readers.cells import as_string, read_text
from palm.readers.encodings.encoding import Encoding, Texts


class TextEncoding(Encoding):
    name = "text"
    purpose = "reads each row in one window"
    takes = ("text_pair",)

    def encode(self, texts: Sequence[Texts]) -> list[Example]:
        strings = [as_string(one.first) for one in texts]
        pairs = (as_string(one.second) for one in texts if one.second is not None)
        seconds = iter(self.tokenizer.ids(pairs))
        examples = []
        for one, text, first in zip(texts, strings, self.tokenizer.ids(strings), strict=True):
            window, length = self.window(first, None if one.second is None else next(seconds))
            examples.append(Example(one.row, [window], text, length=length))
            if length > self.max_length:
                self.note_cut(one.row)
        return examples

    def window(self, first: list[int], second: list[int] | None) -> tuple[Window, int]:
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


class PairwiseEncoding(TextEncoding):
    name = "pairwise"
    purpose = "ranks pairs of texts"
    alone = "reads each row twice, with a better and a worse text"
    needs_pair = True
    together = 2

    def encode(self, texts: Sequence[Texts]) -> list[Example]:
        examples = super().encode(texts)
        column = self._negative_column()
        ranked = [
            example for example in examples if example.row.value(column) not in (None, "", [])
        ]
        negatives = (as_string(read_text(e.row, e.row.column(column) or column)) for e in ranked)
        firsts = self.tokenizer.ids(example.text for example in ranked)
        for example, *pair in zip(ranked, firsts, self.tokenizer.ids(negatives), strict=True):
            window, length = self.window(*pair)  # type: ignore[arg-type]
            example.windows.append(window)
            if length > self.max_length >= example.length:
                self.note_cut(example.row)
            example.length = max(example.length, length)
        return examples

    def _negative_column(self) -> str:
        columns = {target.label for target in self.targets.values()}
        column = columns.pop()
        if columns or column is None:
            raise PalmError("The pairwise heads of one task must name the same `label` column.")
        return column


def _longest_first(first: int, second: int, room: int) -> int:
    """How many tokens the first text keeps when tokens are taken from the longer of the two."""
    half = (room + (first > second)) // 2
    return min(first, max(half, room - second))

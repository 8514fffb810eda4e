"""The ways in which tools count a span's offsets, and the characters that they mean."""

from functools import cached_property
from itertools import accumulate, chain

from palm.data.row import Row
from palm.readers.splitting import Offsets, split_spaces

Place = tuple[int, int]

WORD_COUNTS = ("words", "words-inclusive")
COUNTS = ("characters", "utf-16", "bytes", *WORD_COUNTS, "characters-inclusive")
_CODECS = {"utf-16": ("utf-16-le", 2), "bytes": ("utf-8", 1)}


class Ruler:
    """Measures one row's text."""

    def __init__(self, text: str, row: Row) -> None:
        self.text = text
        lists = {name: one for name, one in row.items() if isinstance(one, list | tuple)}
        named = (name for name in map(row.column, ("tokens", "words")) if name in lists)
        joined = (name for name, one in lists.items() if one and " ".join(map(str, one)) == text)
        self.listed_in = next(chain(named, joined), None)
        self.listed = lists[self.listed_in] if self.listed_in else None
        """The row's own list of words, if it has one."""
        self._places: dict[str, dict[int, int]] = {}

    def place(self, start: int, end: int, count: str) -> Place | None:
        """In characters, or None if offsets that are counted so name no part of the text."""
        if count.endswith("-inclusive"):
            end, count = end + 1, count.removesuffix("-inclusive")
        if start >= end:
            return None
        if count == "words":
            return (
                (self._words[start][0], self._words[end - 1][1])
                if end <= len(self._words)
                else None
            )
        if count == "characters" or self.text.isascii():
            return (start, end) if end <= len(self.text) else None
        if count not in self._places:
            codec, width = _CODECS[count]
            sizes = (len(c.encode(codec, "surrogatepass")) // width for c in self.text)
            self._places[count] = {n: at for at, n in enumerate(accumulate(sizes, initial=0))}
        places = self._places[count]
        return (places[start], places[end]) if start in places and end in places else None

    def is_on_words(self, start: int, end: int) -> bool:
        return any(s == start for s, _ in self._words) and any(e == end for _, e in self._words)

    @cached_property
    def _words(self) -> Offsets:
        """No words, if those that are listed are not the text's."""
        if self.listed is None:
            return split_spaces(self.text)
        offsets, end = [], 0
        for word in map(str, self.listed):
            if (start := self.text.find(word, end)) < 0:
                return []
            offsets.append((start, end := start + len(word)))
        return offsets

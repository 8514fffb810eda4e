"""Rows that are encoded for training, and can be read again as text."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from palm.data.example import Example
from palm.data.row import Row, Source
from palm.datasets.codec import Codec
from palm.datasets.dataset import Dataset
from palm.datasets.packing import pack
from palm.datasets.scoring import chunks

_MOST_HELD = 20_000
"""A smaller subset keeps its rows in memory, so that a long file is not read again for it."""


@dataclass(frozen=True, eq=False)
class Rows:
    """A data set with the way back to its rows, which teachers and error messages need."""

    dataset: Dataset
    codec: Codec
    read: Callable[[], Iterable[Row]]
    """The rows in order, and among them any that no head can train on."""

    @classmethod
    def of(cls, name: str, codec: Codec, read: Callable[[], Iterable[Row]]) -> "Rows":
        arrays = pack(read(), codec.reader, codec.targets)
        return cls(Dataset(Source(name), arrays, codec.reader, codec.targets), codec, read)

    def __len__(self) -> int:
        return len(self.dataset)

    def examples(self) -> Iterator[list[Example]]:
        """An example for each row of the data set, a chunk at a time."""
        reader = self.codec.reader
        for rows in chunks(self.each()):
            yield reader.encode(rows)

    def subset(self, indices: Collection[int]) -> "Rows":
        """These rows alone, in the order that they have here."""
        if len(indices) == len(self):
            return self
        wanted = frozenset(map(int, indices))

        def read() -> Iterator[Row]:
            return (row for at, row in enumerate(self.each()) if at in wanted)

        if len(wanted) > _MOST_HELD:
            return Rows.of(self.dataset.name, self.codec, read)
        held = list(read())
        return Rows.of(self.dataset.name, self.codec, lambda: held)

    def places(self, indices: Collection[int]) -> Iterator[tuple[str, int]]:
        """The file and the line of each of these rows."""
        rows = enumerate(self.each())
        return ((row.source.name, row.line) for at, row in rows if at in indices)

    def each(self) -> Iterator[Row]:
        """The rows of the data set, in its order."""
        lines = iter(self.dataset.lines(range(len(self))))
        wanted = next(lines, None)
        for row in self.read():
            if row.line == wanted:
                yield row
                wanted = next(lines, None)


def sample(parts: list[Rows], most: int, seed: int) -> list[Rows]:
    """Up to `most` rows, drawn evenly from all the parts."""
    ends = np.cumsum([0, *map(len, parts)])
    drawn = np.random.default_rng(seed).permutation(ends[-1])[:most]
    owners = np.searchsorted(ends, drawn, side="right") - 1
    own = [drawn[owners == at] - ends[at] for at in range(len(parts))]
    return [rows.subset(some) for rows, some in zip(parts, own, strict=True) if len(some)]

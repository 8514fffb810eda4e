"""Values of many windows, kept end to end in the narrowest type that holds them."""

from collections import defaultdict

import numpy as np

from palm.attrs import IGNORE, Arrays


class Shelf:
    """Named arrays that grow a chunk at a time."""

    def __init__(self) -> None:
        self._chunks: dict[str, list[np.ndarray]] = defaultdict(list)

    def add(self, name: str, values: np.ndarray) -> None:
        self._chunks[name].append(_narrowed(values))

    def take(self) -> Arrays:
        """The whole arrays. Each one's chunks are let go as soon as they are joined."""
        return {name: np.concatenate(self._chunks.pop(name)) for name in list(self._chunks)}


class Runs:
    """Where each of many runs of unequal length lies in an array that holds them end to end."""

    def __init__(self, lengths: np.ndarray) -> None:
        self._starts = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])

    def lengths(self) -> np.ndarray:
        return np.diff(self._starts)

    def select(self, runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mask [runs, longest] of real values once padded, and their places in the array."""
        starts = self._starts[runs]
        lengths = self._starts[runs + 1] - starts
        columns = np.arange(lengths.max(initial=0))
        real = columns < lengths[:, None]
        return real, (starts[:, None] + columns)[real]


def padding_of(dtype: str) -> float:
    """What marks a label that is not there."""
    return {"f": np.nan, "i": IGNORE}.get(np.dtype(dtype).kind, 0)


def _narrowed(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "i":
        low, high = values.min(initial=0), values.max(initial=0)
        for dtype in (np.int8, np.int16, np.int32):
            if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
                return values.astype(dtype)
    elif values.dtype.kind == "f":
        with np.errstate(over="ignore"):
            half = values.astype(np.float16)
        if np.array_equal(half, values, equal_nan=True):
            return half
    return values

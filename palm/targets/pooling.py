"""One output for a text, from the outputs of all its windows (multiple-instance learning).

A mean would drown one telling sentence in a long text, so each value is pooled by its extremes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from palm.attrs import Arrays


class WindowPooling(NamedTuple):
    """Max pooling of one output, value by value."""

    output: str
    signed: bool = False
    """Add the highest value above 0 and the lowest below 0, as either direction may tell."""
    unit: bool = False
    """Scale the result to length 1."""

    def chosen(self, values: np.ndarray) -> np.ndarray:
        """For `values` [windows, ...], 1 at those that are added up for the text, and else 0."""
        windows = np.arange(len(values)).reshape(-1, *[1] * (values.ndim - 1))
        chosen = windows == values.argmax(axis=0)
        if self.signed:
            lowest = windows == values.argmin(axis=0)
            chosen = (chosen & (values >= 0)) | (lowest & (values < 0))
        return chosen.astype(np.float32)

    def pool(self, values: np.ndarray) -> np.ndarray:
        """From [windows, ...] to [...]."""
        if len(values) == 1:
            return values[0]
        pooled = values.max(axis=0)
        if self.signed:
            pooled = pooled.clip(min=0) + values.min(axis=0).clip(max=0)
        return pooled / max(np.linalg.norm(pooled), 1e-6) if self.unit else pooled

    def of_text(self, windows: Sequence[Arrays]) -> Arrays:
        """A head's outputs for a text. Any but the pooled one are the first window's."""
        pooled = self.pool(np.stack([window[self.output] for window in windows]))
        return {**windows[0], self.output: np.asarray(pooled)}

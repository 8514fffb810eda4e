"""What the scorers of spans, relations and arcs share.

A graph that scored every pair of tokens would grow with the square of a window, for each label.
So such a head gives a few vectors for each token and some small tables, and a scorer combines
those of the words that matter. It is written once, and runs on Paddle's tensors in training and
on NumPy's arrays in answering.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from palm.attrs import BATCH, TOKENS, Arrays, Attr, Attrs
from palm.data.example import Example, Window

Values = Any
"""An array or a tensor."""

_STEPS = np.array([1, 2, 3, 4, 5, 7, 10, 15, 23, 35])
SIZES = len(_STEPS) + 1
DISTANCES = 2 * len(_STEPS) + 1


class Library(NamedTuple):
    """The three things that NumPy and Paddle spell differently."""

    take: Callable[[Values, np.ndarray], Values]
    """The rows at a vector of indices."""
    constant: Callable[[np.ndarray], Values]
    swap: Callable[[Values], Values]
    """The last two axes change places."""


NUMPY = Library(
    lambda values, rows: values[rows], np.asarray, lambda values: values.swapaxes(-1, -2)
)


def size_class(sizes: np.ndarray) -> np.ndarray:
    """One of SIZES: small counts each have their own, and large ones share."""
    return np.searchsorted(_STEPS, sizes, side="right")


def distance_class(steps: np.ndarray) -> np.ndarray:
    """One of DISTANCES, for a count with a sign."""
    return np.sign(steps) * size_class(np.abs(steps)) + len(_STEPS)


def penalty(values: Values) -> Values:
    """Smooth, and always below 0: about the value itself if that is low, and 0 if it is high."""
    return (values - (values * values + 4) ** 0.5) * 0.5


def of_tokens(*shape: int) -> Attr:
    return Attr((BATCH, TOKENS, *shape))


def by_word(outputs: Sequence[Arrays], windows: Sequence[Window], attrs: Attrs) -> Arrays:
    """The tables, and the vectors of a row's words, each from the window that answers for it."""
    pairs = list(zip(windows, outputs, strict=True))
    return {
        name: np.concatenate([out[name][window.word_starts] for window, out in pairs])
        if BATCH in attr.shape
        else outputs[0][name]
        for name, attr in attrs.items()
    }


def horizons(example: Example) -> np.ndarray:
    """For each word, the end of the words that some window holds together with it."""
    ends = np.zeros(len(example.words), np.int64)
    for window in example.windows:
        held = window.held_words
        ends[held.start : held.stop] = held.stop
    return ends

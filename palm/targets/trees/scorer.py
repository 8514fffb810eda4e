"""The logits of a sentence's arcs and of their labels, from the outputs of a parse head."""

from collections.abc import Mapping

import numpy as np

from palm.attrs import Attr, Attrs
from palm.targets.words.scoring import (
    DISTANCES,
    Library,
    Values,
    distance_class,
    of_tokens,
    penalty,
)

_MATCH, _BLOCK, _HIDDEN = 64, 32, 96
_BLOCK_START = 2.0
"""At first, a word in between is only a slight obstacle."""


def arc_attrs(labels: int) -> Attrs:
    return {
        "matches": of_tokens(2, _MATCH),
        "obstacles": of_tokens(2, _BLOCK),
        "reaches": of_tokens(2, DISTANCES),
        "arguments": of_tokens(2, _HIDDEN),
        "distances": Attr((DISTANCES, _HIDDEN)),
        "verdict": Attr((_HIDDEN, labels)),
    }


def score_arcs(outputs: Mapping[str, Values], library: Library) -> Values:
    """[dependent, head], where the root is its own head.

    An arc has how well the two words match, how far each likes to reach, and a penalty for each
    word between them that the dependent would not pass over.
    """
    take, constant = library
    count = outputs["matches"].shape[0]
    words = np.arange(count)
    steps = words[None, :] - words[:, None]
    after, before = (constant(side.astype(np.float32)) for side in (steps > 0, steps < 0))
    obstacles = penalty(_products(outputs["obstacles"]) + _BLOCK_START)
    passed = (obstacles * after) @ after + (obstacles * before) @ before
    reaches, classes = outputs["reaches"].reshape([-1]), distance_class(steps)
    own = take(reaches, (2 * words[:, None] * DISTANCES + classes).ravel())
    theirs = take(reaches, ((2 * words[None, :] + 1) * DISTANCES + classes).ravel())
    return _products(outputs["matches"]) + passed + (own + theirs).reshape([count, count])


def score_labels(
    outputs: Mapping[str, Values], library: Library, words: np.ndarray, heads: np.ndarray
) -> Values:
    """[arcs, labels] for the arcs from `heads` to `words`."""
    take, arguments = library.take, outputs["arguments"]
    hidden = take(arguments[:, 0], words) + take(arguments[:, 1], heads)
    hidden = hidden + take(outputs["distances"], distance_class(heads - words))
    return hidden.clip(min=0) @ outputs["verdict"]


def _products(sides: Values) -> Values:
    return sides[:, 0] @ sides[:, 1].T * sides.shape[2] ** -0.5

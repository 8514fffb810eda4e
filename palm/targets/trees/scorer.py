"""The logits of a sentence's arcs and of their labels, from the outputs of a parse head."""

import math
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
    """[..., dependent, head], where the root is its own head. Any first axis is of sentences.

    An arc has how well the two words match, how far each likes to reach, and a penalty for each
    word between them that the dependent would not pass over.
    """
    take, constant, _ = library
    *sentences, count = outputs["matches"].shape[:-2]
    words = np.arange(count)
    steps = words[None, :] - words[:, None]
    after, before = (constant(side.astype(np.float32)) for side in (steps > 0, steps < 0))
    obstacles = penalty(_products(outputs["obstacles"], library) + _BLOCK_START)
    passed = (obstacles * after) @ after + (obstacles * before) @ before
    reaches, classes = outputs["reaches"].reshape([-1]), distance_class(steps)
    firsts = 2 * DISTANCES * np.arange(math.prod(sentences) * count).reshape([*sentences, count])
    own = take(reaches, (firsts[..., :, None] + classes).ravel())
    theirs = take(reaches, (firsts[..., None, :] + DISTANCES + classes).ravel())
    return _products(outputs["matches"], library) + passed + (own + theirs).reshape(passed.shape)


def score_labels(
    outputs: Mapping[str, Values], library: Library, words: np.ndarray, heads: np.ndarray
) -> Values:
    """[arcs, labels] for the arcs from `heads` to `words`."""
    take, arguments = library.take, outputs["arguments"]
    hidden = take(arguments[:, 0], words) + take(arguments[:, 1], heads)
    hidden = hidden + take(outputs["distances"], distance_class(heads - words))
    return hidden.clip(min=0) @ outputs["verdict"]


def _products(sides: Values, library: Library) -> Values:
    return sides[..., 0, :] @ library.swap(sides[..., 1, :]) * sides.shape[-1] ** -0.5

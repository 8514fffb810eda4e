"""The logits of spans, and of relations between spans, from the outputs of an extract head."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from palm.attrs import IGNORE, Attr, Attrs
from palm.targets.words.scoring import (
    DISTANCES,
    SIZES,
    Library,
    Values,
    distance_class,
    of_tokens,
    penalty,
    size_class,
)

NEIGHBOURS = 32
"""How many of the spans that follow one it may be related to."""

_ROLES = 5
"""A word may be before a span, its first, inside it, its last, or after it."""
_LOWER, _UPPER, _OPENING, _CAPITAL, _DIGIT, _MARK = range(_CASES := 6)
_EDGE, _HIDDEN, _CUES, _MOST_RIVALS = 32, 96, 64, 2
_LAYOUTS = 2 * DISTANCES + 2 * (_MOST_RIVALS + 1)


def span_attrs(labels: int) -> Attrs:
    return {
        "roles": of_tokens(_ROLES, labels),
        "edges": of_tokens(2, _EDGE),
        "shapes": Attr((_CASES, _ROLES, labels)),
        "widths": Attr((SIZES, labels)),
    }


def relation_attrs(labels: int, relations: int) -> Attrs:
    return {
        "arguments": of_tokens(2, _HIDDEN + _EDGE),
        "cues": of_tokens(_CUES),
        "types": Attr((labels, 2, _HIDDEN)),
        "layouts": Attr((_LAYOUTS, _HIDDEN)),
        "mixer": Attr((_CUES, _HIDDEN)),
        "verdict": Attr((_HIDDEN + _EDGE, relations)),
        "signatures": Attr((labels, labels, relations)),
    }


def shapes_of(words: Sequence[str]) -> np.ndarray:
    """Each word's case, which an uncased encoder cannot see.

    Not its spacing: a corpus of split tokens would teach that a touching full stop is in a name.
    """
    shapes, opens = [], True
    for word in words:
        if word[:1].isupper():
            case = _UPPER if word[1:].isupper() else _OPENING if opens else _CAPITAL
        else:
            case = _DIGIT if word[:1].isdigit() else _LOWER if word[:1].isalpha() else _MARK
        shapes.append(case)
        opens = word in (".", "!", "?") or (opens and case == _MARK)
    return np.array(shapes, np.int64)


def following(ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every (i, j) with i <= j < ends[i], in order."""
    counts = np.maximum(ends - np.arange(len(ends)), 0)
    firsts = np.repeat(np.arange(len(ends)), counts)
    return firsts, firsts + np.arange(len(firsts)) - np.repeat(np.cumsum(counts) - counts, counts)


def candidate_pairs(spans: np.ndarray, horizons: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Heads and tails among sorted `spans`: neighbours that one window holds, both ways round."""
    places = np.arange(len(spans))
    one, other = following(np.minimum(places + NEIGHBOURS + 1, len(spans)))
    kept = (one != other) & (spans[other, 1] < horizons[spans[one, 0]])
    one, other = one[kept], other[kept]
    return np.concatenate([one, other]), np.concatenate([other, one])


class SpanScorer:
    """For one run of words. A span is a row of its first word, its last word and its label.

    For several runs, `shapes` is [runs, words] with IGNORE after each run's end. The words of
    `outputs` and of spans are then numbered through all its rows.
    """

    def __init__(self, outputs: Mapping[str, Values], library: Library, shapes: np.ndarray) -> None:
        self._outputs, self._library, self._runs = outputs, library, np.atleast_2d(shapes).shape
        take, words, end = library.take, np.arange(shapes.size), shapes.size - 1
        place, is_word = np.indices(self._runs)[1].ravel(), shapes.ravel() != IGNORE
        has_next = (place < self._runs[1] - 1) & np.roll(is_word, -1)
        roles = outputs["roles"] + take(outputs["shapes"], shapes.ravel() * is_word)
        before, first, inside, last, after = (roles[:, role] for role in range(_ROLES))
        before = take(before, np.maximum(words - 1, 0)) * self._column(place > 0)
        after = take(after, np.minimum(words + 1, end)) * self._column(has_next)
        vetoes = penalty(inside)
        so_far = self._running_sums(vetoes)
        self._opening, self._closing = before + first + vetoes - so_far, last + after + so_far

    def spans(self, firsts: np.ndarray, lasts: np.ndarray) -> Values:
        """[spans, labels]. Each word has a say in its role, and any word inside can veto."""
        out, take = self._outputs, self._library.take
        fit = take(out["edges"][:, 0], firsts) * take(out["edges"][:, 1], lasts)
        return (
            take(self._opening, firsts)
            + take(self._closing, lasts)
            + take(out["widths"], size_class(lasts - firsts))
            + fit.sum(1).reshape([-1, 1]) * _EDGE**-0.5
        )

    def relations_of(self, spans: np.ndarray) -> Callable[[np.ndarray, np.ndarray], Values]:
        """What gives [pairs, relations] for heads and tails among these sorted spans.

        It reads both spans, their types, how they lie, and the words between them.
        """
        out, (take, constant, _) = self._outputs, self._library
        firsts, lasts, kinds = spans.T
        ends = (take(out["arguments"], firsts) + take(out["arguments"], lasts)) * 0.5
        own, matches = ends[:, :, :_HIDDEN] + take(out["types"], kinds), ends[:, :, _HIDDEN:]
        cues = self._running_sums(out["cues"].clip(min=0))
        labels, _, relations = out["signatures"].shape
        signatures = out["signatures"].reshape([labels * labels, relations])

        def score(heads: np.ndarray, tails: np.ndarray) -> Values:
            start = lasts[np.minimum(heads, tails)]
            end = np.maximum(firsts[np.maximum(heads, tails)] - 1, start)
            between = (take(cues, end) - take(cues, start) + 1) ** 0.5 - 1
            hidden = take(own[:, 0], heads) + take(own[:, 1], tails) + between @ out["mixer"]
            hidden = hidden + constant(_layouts(spans, heads, tails)) @ out["layouts"]
            match = take(matches[:, 0], heads) * take(matches[:, 1], tails)
            return (
                hidden.clip(min=0) @ out["verdict"][:_HIDDEN]
                + match @ out["verdict"][_HIDDEN:]
                + take(signatures, kinds[heads] * labels + kinds[tails])
            )

        return score

    def _running_sums(self, values: Values) -> Values:
        """Within each run, as float32 would lose a span's few terms in those of a whole batch."""
        return values.reshape([*self._runs, values.shape[1]]).cumsum(1).reshape(values.shape)

    def _column(self, marks: np.ndarray) -> Values:
        return self._library.constant(marks.astype(np.float32)[:, None])


def _layouts(spans: np.ndarray, heads: np.ndarray, tails: np.ndarray) -> np.ndarray:
    """One-hot: the words and the spans from head to tail, and rivals of each one's type between."""
    firsts, lasts, kinds = spans.T
    left, right = np.minimum(heads, tails), np.maximum(heads, tails)
    gaps = np.maximum(firsts[right] - lasts[left], 0) * np.sign(tails - heads)
    columns = [distance_class(gaps), DISTANCES + distance_class(tails - heads)]
    # Sorted by type and then by place, the spans of one type between two places are one run.
    keys = np.sort(kinds * len(spans) + np.arange(len(spans)))
    for side, own in enumerate((heads, tails)):
        start, end = (
            np.searchsorted(keys, kinds[own] * len(spans) + at) for at in (left + 1, right)
        )
        rivals = np.minimum(end - start, _MOST_RIVALS)
        columns.append(2 * DISTANCES + side * (_MOST_RIVALS + 1) + rivals)
    marks = np.zeros((len(heads), _LAYOUTS), np.float32)
    np.put_along_axis(marks, np.column_stack(columns), 1, axis=1)
    return marks

"""The ways in which spans overlap, and a choice of spans that keeps to some of them."""

from collections import defaultdict
from collections.abc import Collection, Iterable

import numpy as np

OVERLAPS = ("same", "nested", "crossing")


def overlaps_among(spans: Iterable[tuple[int, int]]) -> set[str]:
    """For (start, end) with an exclusive end."""
    found, open_spans = set(), list[tuple[int, int]]()
    for span in sorted(spans):
        open_spans = [other for other in open_spans if other[1] > span[0]]
        found |= {_overlap(span, other) for other in open_spans}
        open_spans.append(span)
    return found


def best_compatible(spans: np.ndarray, scores: np.ndarray, allowed: Collection[str]) -> np.ndarray:
    """The indices, in order, of spans (first, last) that overlap no better one but as allowed."""
    kept, at_word = [], defaultdict[int, set[tuple[int, int]]](set)
    for index in np.argsort(-scores, kind="stable").tolist():
        span = int(spans[index, 0]), int(spans[index, 1]) + 1
        others = set().union(*(at_word[word] for word in range(*span)))
        if all(_overlap(span, other) in allowed for other in others):
            kept.append(index)
            for word in range(*span):
                at_word[word].add(span)
    return np.array(sorted(kept), np.int64)


def _overlap(one: tuple[int, int], other: tuple[int, int]) -> str:
    if one == other:
        return "same"
    return "crossing" if (one[0] - other[0]) * (one[1] - other[1]) > 0 else "nested"

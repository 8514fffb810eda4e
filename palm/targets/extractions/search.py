"""Finding a row's likely spans and relations among all that it could have, in bounded memory."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np

from palm.attrs import Arrays, Attrs
from palm.data.example import Example
from palm.targets.extractions.overlaps import best_compatible
from palm.targets.extractions.scorer import SpanScorer, candidate_pairs, following, shapes_of
from palm.targets.metrics import sigmoid
from palm.targets.words.scoring import NUMPY, by_word, horizons

_LEAST_LOGIT = -6.0
_MOST_A_WORD = 4
"""Only a head that has learned nothing comes near this many spans, or relations, for each word."""
_AT_ONCE = 8192
WINDOWS_AT_ONCE = 64

Found = tuple[np.ndarray, np.ndarray]
"""Rows of two indices and a label, in order, and the logit of each."""
ByLabel = Callable[[np.ndarray], np.ndarray]
"""From the logits of a head's outputs to those of its labels, some of which may be merged."""


def candidate_spans(horizons: np.ndarray, longest: int) -> tuple[np.ndarray, np.ndarray]:
    """The first and the last word of each run of words that is short enough and in one window."""
    return following(np.minimum(horizons, np.arange(len(horizons)) + longest))


def searches(
    outputs: Sequence[Arrays], example: Example, attrs: Attrs, by_label: tuple[ByLabel, ByLabel]
) -> Iterator[tuple[range, "SpanSearch"]]:
    """A long row is searched in overlapping parts. Each comes with the words it answers for."""
    windows, shapes, ends = example.windows, shapes_of(example.words), horizons(example)
    starts = [*(window.first_word for window in windows), len(example.words)]
    for at in range(0, len(windows), WINDOWS_AT_ONCE):
        own = range(starts[at], starts[min(at + WINDOWS_AT_ONCE, len(windows))])
        # Spans and relations lie within a window, and their rivals within the next.
        margin = 2 * max(len(window.ids) for window in windows[at : at + WINDOWS_AT_ONCE])
        first = max(bisect_right(starts, own.start - margin) - 1, 0)
        last = min(max(bisect_left(starts, own.stop + margin), at + 1), len(windows))
        start, stop = starts[first], starts[last]
        given = by_word(outputs[first:last], windows[first:last], attrs)
        reach = ends[start:stop].clip(max=stop)
        yield own, SpanSearch(given, shapes[start:stop], reach, start, by_label)


class SpanSearch:
    """For a run of a row's words from `start` on, given their outputs, shapes and horizons."""

    def __init__(
        self,
        outputs: Arrays,
        shapes: np.ndarray,
        ends: np.ndarray,
        start: int,
        by_label: tuple[ByLabel, ByLabel],
    ) -> None:
        self._by_span_label, self._by_relation_label = by_label
        # The scorer subtracts running sums, which grow with the run.
        wide = {
            name: outputs[name].astype(np.float64) for name in outputs.keys() & {"roles", "cues"}
        }
        self._scorer = SpanScorer(outputs | wide, NUMPY, shapes)
        self._horizons = ends - start
        self._shift = np.array([start, start, 0])

    def spans(self, longest: int, overlaps: Collection[str]) -> Found:
        """First word, last word and label."""
        candidates = candidate_spans(self._horizons, longest)
        spans, logits = self._likely(self._scorer.spans, self._by_span_label, *candidates)
        kept = best_compatible(spans, logits, overlaps)
        return spans[kept] + self._shift, logits[kept]

    def relations(self, spans: np.ndarray, scores: np.ndarray) -> Found:
        """Head, tail and label, by index into these sorted spans, which have these scores."""
        spans = spans - self._shift
        candidates = candidate_pairs(spans, self._horizons)
        score = self._scorer.relations_of(spans)
        pairs, logits = self._likely(score, self._by_relation_label, *candidates)
        # A relation is right only if both its spans are.
        joint = (sigmoid(logits) * scores[pairs[:, 0]] * scores[pairs[:, 1]]).clip(max=1 - 1e-9)
        return pairs, np.log(joint) - np.log1p(-joint)

    def _likely(
        self,
        score: Callable[[np.ndarray, np.ndarray], np.ndarray],
        by_label: ByLabel,
        ones: np.ndarray,
        others: np.ndarray,
    ) -> Found:
        found, logits = np.empty((0, 3), np.int64), np.empty(0)
        most = _MOST_A_WORD * len(self._horizons)
        for start in range(0, len(ones), _AT_ONCE):
            one, other = ones[start : start + _AT_ONCE], others[start : start + _AT_ONCE]
            scores = by_label(score(one, other))
            rows, labels = np.nonzero(scores > _LEAST_LOGIT)
            found = np.concatenate([found, np.column_stack([one[rows], other[rows], labels])])
            logits = np.concatenate([logits, scores[rows, labels]])
            if len(logits) > most:
                best = np.argpartition(-logits, most)[:most]
                found, logits = found[best], logits[best]
        order = np.lexsort(found.T[::-1])
        return found[order], logits[order]

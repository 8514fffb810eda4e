"""What a head's training spans show: how their offsets count, and how finely to split the text."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, partial

from palm.readers.splitting import UNITS, runs_on, split_units
from palm.targets.spelling import shown
from palm.targets.words.character_spans import Span, find_own_text, trimmed
from palm.targets.words.offsets import COUNTS, Ruler

_Edges = tuple[set[int], set[int]]

_SLIPS = {"words": 0.01, "parts": 0.05}
"""The share of spans that a unit may miss. Characters cost the most, so they need the most."""


class SpanSurvey:
    def __init__(self) -> None:
        self._spans = 0
        self._missed: Counter[tuple[str, str]] = Counter()
        """By count and unit, the spans off the unit's edges."""
        self._examples: dict[tuple[str, str], str] = {}
        self._possible = set(COUNTS)
        self._mended: Counter[str] = Counter()
        self._spoiled: Counter[str] = Counter()
        """By count, how many spans it moves onto edges, and how many that were on edges already."""

    def add(self, spans: Sequence[Span], ruler: Ruler, *, splittable: bool) -> None:
        text = ruler.text
        misses = partial(_misses, text, cache(partial(_edges, text)))
        for span in spans:
            self._spans += 1
            own = find_own_text(span, ruler)
            places = {count: own or ruler.place(span.start, span.end, count) for count in COUNTS}
            self._possible -= {count for count, place in places.items() if place is None}
            for count, place in places.items():
                if place is None or count not in self._possible:
                    continue
                for unit in misses(place) if splittable else ():
                    self._missed[count, unit] += 1
                    if (count, unit) not in self._examples:
                        around = text[max(place[0] - 10, 0) : place[1] + 10]
                        self._examples[count, unit] = (
                            f"{shown(text[slice(*place)])} in {shown(around)}"
                        )
                plain = places["characters"]
                was, now = "parts" in misses(plain), "parts" in misses(place)
                if count == "words" and ruler.listed:
                    was, now = not (plain and ruler.is_on_words(*plain)), False
                elif count == "words" and not runs_on(text):
                    was = "words" in misses(plain)
                self._mended[count] += was and not now
                self._spoiled[count] += not was and place != plain

    def count(self) -> str:
        """Characters, unless another count fits every span and mends more of them than it moves."""
        better = (
            count
            for count in COUNTS
            if count in self._possible and self._mended[count] > 1 + self._spoiled[count]
        )
        return max(better, key=self._mended.__getitem__, default="characters")

    def unit(self, count: str) -> tuple[str, str]:
        """The coarsest unit that spells the spans, but for slips, and why no coarser one does."""
        reason = ""
        for unit, slips in _SLIPS.items():
            missed = self._missed[count, unit] - self._missed[count, "characters"]
            if missed <= max(1, slips * self._spans):
                return unit, reason
            reason = (
                f"{missed:,} of {self._spans:,} spans start or end inside a word, such as "
                f"{self._examples[count, unit]}"
            )
        return "characters", reason


def _edges(text: str, unit: str) -> _Edges:
    offsets = split_units(text, unit)
    return {start for start, _ in offsets}, {end for _, end in offsets}


def _misses(
    text: str, edges: Callable[[str], _Edges], place: tuple[int, int] | None
) -> Sequence[str]:
    """The units on whose edges a span does not fall."""
    if place is None or not text[slice(*place)].strip():
        return UNITS
    start, end = trimmed(text, *place)
    if not (text[start - 1 : start].strip() or text[end : end + 1].strip()):
        return ()
    return [u for u in UNITS if start not in edges(u)[0] or end not in edges(u)[1]]

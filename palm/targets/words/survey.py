"""What a head's training spans show: how their offsets count, and how finely to split the text."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, partial

from palm.errors import PalmError
from palm.readers.splitting import UNITS, runs_on, split_units
from palm.targets.spelling import shown
from palm.targets.words.character_spans import Span, find_own_text, trimmed
from palm.targets.words.offsets import COUNTS, WORD_COUNTS, Place, Ruler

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
        self._gains: Counter[str] = Counter()
        self._losses: Counter[str] = Counter()
        """By count, how many spans it fits better than characters do, and how many worse."""
        self._ends = _WordEnds()

    def add(self, spans: Sequence[Span], ruler: Ruler, *, splittable: bool) -> None:
        text = ruler.text
        misses = partial(_misses, text, cache(partial(_edges, text)))
        for span in spans:
            self._spans += 1
            own = find_own_text(span, ruler)
            places = {count: ruler.place(span.start, span.end, count) for count in COUNTS}
            self._ends.add(span, ruler, own)
            if not own:
                self._possible -= {count for count, place in places.items() if place is None}
            for count in self._possible:
                place = own or places[count]
                for unit in misses(place) if splittable else ():
                    self._missed[count, unit] += 1
                    if place and (count, unit) not in self._examples:
                        around = text[max(place[0] - 10, 0) : place[1] + 10]
                        example = f"{shown(text[slice(*place)])} in {shown(around)}"
                        self._examples[count, unit] = example
                plain = places["characters"]
                if own:  # Its own text tells, wherever the edges of words are.
                    plain_fits, fits = plain == own, places[count] == own
                elif count in WORD_COUNTS and ruler.listed:
                    plain_fits, fits = bool(plain and ruler.is_on_words(*plain)), True
                else:
                    unit = "words" if count in WORD_COUNTS and not runs_on(text) else "parts"
                    plain_fits, fits = unit not in misses(plain), "parts" not in misses(place)
                self._gains[count] += fits and not plain_fits
                self._losses[count] += plain_fits and places[count] != plain

    def count(self) -> str:
        """Characters, unless another count fits every span and fits more of them better."""
        if self._ends.from_gliner and "words-inclusive" in self._possible:
            return "words-inclusive"
        better = [c for c in COUNTS if c in self._possible and self._gains[c] > 1 + self._losses[c]]
        best = max(better, key=self._gains.__getitem__, default="characters")
        if best in WORD_COUNTS:
            self._ends.check(best, both_fit=self._possible >= set(WORD_COUNTS))
        return best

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


class _WordEnds:
    """Whether spans that count words include their end. Either way they fall on whole words."""

    def __init__(self) -> None:
        self.from_gliner = False
        self._spans = self._one_word = self._in_a_name = 0
        self._example = ""

    def add(self, span: Span, ruler: Ruler, own: Place | None) -> None:
        self.from_gliner |= ruler.listed_in == "tokenized_text"
        if own or not (longer := ruler.place(span.start, span.end, "words-inclusive")):
            self._spans += not own
            return
        self._spans += 1
        self._one_word += span.start == span.end
        whole = ruler.text[slice(*longer)]
        if shorter := ruler.place(span.start, span.end, "words"):
            self._in_a_name += all(word[:1].isupper() for word in whole.split()[-2:])
            self._example = self._example or (
                f"the span from {span.start} to {span.end} is {shown(ruler.text[slice(*shorter)])} "
                f"with the head's `offsets: words`, and {shown(whole)} with "
                "`offsets: words-inclusive`"
            )

    def check(self, count: str, *, both_fit: bool) -> None:
        """Stop if most spans would end inside a name, or if a slip or two decided the count."""
        cuts_names = both_fit and self._in_a_name > 0.8 * self._spans
        by_a_slip = count == "words-inclusive" and 0 < self._one_word < 0.02 * self._spans
        if (cuts_names or by_a_slip) and self._example:
            raise PalmError(
                "its spans count words, but they do not show whether the end is included: "
                f"{self._example}. Set the right one."
            )


def _edges(text: str, unit: str) -> _Edges:
    offsets = split_units(text, unit)
    return {start for start, _ in offsets}, {end for _, end in offsets}


def _misses(text: str, edges: Callable[[str], _Edges], place: Place | None) -> Sequence[str]:
    """The units on whose edges a span does not fall."""
    if place is None or not text[slice(*place)].strip():
        return UNITS
    start, end = trimmed(text, *place)
    if not (text[start - 1 : start].strip() or text[end : end + 1].strip()):
        return ()
    return [u for u in UNITS if start not in edges(u)[0] or end not in edges(u)[1]]

"""A row's gold tags beside a tagger's answer: by entity or, for `plain` tags, by word."""

from collections.abc import Iterator, Sequence
from operator import eq, itemgetter
from typing import NamedTuple

from palm.data.example import Example
from palm.targets.metrics import share
from palm.targets.mistakes import LabelPair, Mistake, around
from palm.targets.schemes import Entity
from palm.targets.target import Prediction

UNKNOWN = ""
"""In a row's gold, the tag of a word that is not annotated. It is neither taught nor scored."""


class Tagging(NamedTuple):
    """A row's gold."""

    tags: list[str]
    """As the row gives them, or as its spans are spelled."""
    spans: set[Entity]
    """Label, start and end, in characters."""
    taught: list[str]
    """The tags with any breach of the scheme corrected."""
    known: Sequence[tuple[int, int]] | None = None
    """If only some words are annotated, their starts and ends in characters."""

    def judges(self, start: int, end: int) -> bool:
        """Whether a span touches an annotated word, and so can be called right or wrong."""
        return self.known is None or any(s < end and start < e for s, e in self.known)

    def judged_spans(self, answer: Prediction) -> list[Prediction]:
        return [span for span in answer.get("spans", ()) if self.judges(span["start"], span["end"])]


def metrics(
    golds: Sequence[Tagging], predictions: Sequence[Prediction], *, plain: bool
) -> dict[str, float]:
    words = right = wanted = given = hits = 0
    for gold, prediction in zip(golds, predictions, strict=True):
        tags, guesses = gold.tags, prediction["tags"]
        words += len(tags) - tags.count(UNKNOWN)
        right += len(tags) if tags == guesses else sum(map(eq, tags, guesses))
        wanted += len(gold.spans)
        for span in gold.judged_spans(prediction):
            given += 1
            hits += (span["label"], span["start"], span["end"]) in gold.spans
    if plain:
        return {"accuracy": share(right, words)}
    return {
        "f1": share(2 * hits, wanted + given),
        "precision": share(hits, given),
        "recall": share(hits, wanted),
        "accuracy": share(right, words),
    }


def label_pairs(gold: Tagging, answer: Prediction, *, plain: bool) -> Iterator[LabelPair]:
    if plain:
        yield from (pair for pair in zip(gold.tags, answer["tags"], strict=True) if pair[0])
        return
    found = {(span["start"], span["end"]): span["label"] for span in gold.judged_spans(answer)}
    # Hits first, as two gold entities can have the same edges.
    for label, start, end in sorted(gold.spans, key=lambda s: (found.get(s[1:]) != s[0], s)):
        yield label, found.pop((start, end), None)
    yield from ((None, label) for label in found.values())


def mistakes(
    gold: Tagging, answer: Prediction, example: Example, *, plain: bool
) -> Iterator[Mistake]:
    if plain:
        words = list(zip(gold.tags, answer["tags"], example.word_offsets, strict=True))
        wanted = {(tag, *at) for tag, _, at in words if tag}
        given = {(guess, *at) for tag, guess, at in words if tag}
    else:
        wanted = gold.spans
        given = {(s["label"], s["start"], s["end"]) for s in gold.judged_spans(answer)}
    if wrong := wanted ^ given:
        missed, invented = (
            [
                f"{example.text[s:e]} → {label}"
                for label, s, e in sorted(side, key=itemgetter(1, 2, 0))
            ]
            for side in (wanted - given, given - wanted)
        )
        text = around(example.text, min(start for _, start, _ in wrong))
        yield Mistake(len({span[1:] for span in wrong}), [text], missed, invented)

"""An answer's spans and relations beside the gold: metrics, and what a report shows."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from palm.targets.confidence import Judged
from palm.targets.extractions.labels import Trainable
from palm.targets.extractions.relations import Link
from palm.targets.metrics import share
from palm.targets.mistakes import LabelPair, Mistake, around
from palm.targets.schemes import Entity
from palm.targets.target import Prediction


class Extraction(NamedTuple):
    """A row's gold."""

    spans: set[Entity]
    """Label, start and end, in characters."""
    links: set[Link] | None
    """None if the row's relations are not annotated."""
    trainable: Trainable


def score(golds: Sequence[Extraction], answers: Sequence[Prediction]) -> dict[str, float]:
    rows = list(zip(golds, answers, strict=True))
    scores = _f1([(gold.spans, set(_spans(answer))) for gold, answer in rows])
    linked = [(gold.links, set(_links(answer))) for gold, answer in rows if gold.links is not None]
    relations = {f"relation_{name}": value for name, value in _f1(linked).items()} if linked else {}
    mean = (scores["f1"] + relations.get("relation_f1", scores["f1"])) / 2
    return ({"mean_f1": mean} if "relations" in answers[0] else {}) | scores | relations


def as_relation(label: str) -> str:
    """Its name in a list that has the types of spans too."""
    return f"→ {label}"


def pair_scores(gold: Extraction, answer: Prediction) -> Iterator[Judged]:
    yield from ((score, span in gold.spans) for span, score in _spans(answer).items())
    if gold.links is not None:
        yield from ((score, link in gold.links) for link, score in _links(answer).items())


def pair_labels(gold: Extraction, answer: Prediction) -> Iterator[LabelPair]:
    """Labels in the same place are paired: equal ones first."""
    places: dict[Hashable, tuple[set[str], set[str]]] = defaultdict(lambda: (set(), set()))
    for side, (spans, links) in enumerate(_sides(gold, answer)):
        for label, *place in spans:
            places[tuple(place)][side].add(label)
        for head, tail, label in links:
            places[head, tail][side].add(as_relation(label))
    for wanted, given in places.values():
        yield from ((label, label) for label in wanted & given)
        yield from zip_longest(sorted(wanted - given), sorted(given - wanted))


def find_mistakes(gold: Extraction, answer: Prediction, text: str) -> Iterator[Mistake]:
    def spelled(spans: set[Entity], links: set[Link]) -> list[str]:
        return [
            *(f"{text[s:e]} → {label}" for label, s, e in sorted(spans, key=lambda s: (s[1:], s))),
            *(
                f"{text[h[1] : h[2]]} → {label} → {text[t[1] : t[2]]}"
                for h, t, label in sorted(links)
            ),
        ]

    (spans, links), (our_spans, our_links) = _sides(gold, answer)
    wrong, wrong_links = spans ^ our_spans, links ^ our_links
    if starts := [span[1] for span in [*wrong, *(end for link in wrong_links for end in link[:2])]]:
        size = len({span[1:] for span in wrong}) + len({link[:2] for link in wrong_links})
        missed = spelled(spans - our_spans, links - our_links)
        invented = spelled(our_spans - spans, our_links - links)
        yield Mistake(size, [around(text, min(starts))], missed, invented)


def with_findings(answer: Prediction, gold: Extraction) -> Prediction:
    """The gold's spans and relations, and the answer's wherever the gold has no span."""
    taken = {span[1:] for span in gold.spans}
    spans = sorted({*gold.spans, *(span for span in _spans(answer) if span[1:] not in taken)})
    places = {span: at for at, span in enumerate(spans)}
    links = sorted({*(gold.links or ()), *_links(answer)})
    return {
        "spans": [{"label": label, "start": start, "end": end} for label, start, end in spans],
        "relations": [
            [places[head], places[tail], label]
            for head, tail, label in links
            if head in places and tail in places
        ],
    }


def _sides(gold: Extraction, answer: Prediction) -> list[tuple[set[Entity], set[Link]]]:
    links = () if gold.links is None else _links(answer)
    return [(gold.spans, gold.links or set()), (set(_spans(answer)), set(links))]


def _spans(answer: Prediction) -> dict[Entity, float]:
    return {_entity(span): span["score"] for span in answer["spans"]}


def _links(answer: Prediction) -> dict[Link, float]:
    spans = answer["spans"]
    return {
        (_entity(spans[one["head"]]), _entity(spans[one["tail"]]), one["label"]): one["score"]
        for one in answer.get("relations", ())
    }


def _entity(span: Mapping[str, Any]) -> Entity:
    return span["label"], span["start"], span["end"]


def _f1(rows: Sequence[tuple[set[Any], set[Any]]]) -> dict[str, float]:
    hits = sum(len(wanted & given) for wanted, given in rows)
    wanted, given = (sum(map(len, side)) for side in zip(*rows, strict=True))
    return {
        "f1": share(2 * hits, wanted + given),
        "precision": share(hits, given),
        "recall": share(hits, wanted),
    }

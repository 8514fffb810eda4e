"""What of a row's spans and relations a head can be taught, and each window's arrays of it."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from palm.attrs import IGNORE, Arrays
from palm.data.example import Example
from palm.targets.extractions.relations import Link
from palm.targets.extractions.scorer import NEIGHBOURS, shapes_of
from palm.targets.schemes import Entity
from palm.targets.words.scoring import horizons

_UNTAUGHT = "left out of training but still scored"

Triple = tuple[int, int, int]


class Trainable(NamedTuple):
    spans: list[Triple]
    """First word, last word and label, in order."""
    relations: list[Triple] | None
    """Head and tail, by index into those, and label. None if the row's are not annotated."""

    def arrays(self, example: Example) -> Iterator[Arrays]:
        """A window is taught all that it holds, context included."""
        shapes = shapes_of(example.words)
        for window in example.windows:
            held, by_token = window.held_words, np.full(len(window.ids), IGNORE)
            by_token[window.held_starts] = shapes[held.start : held.stop]
            spans, places = list[Triple](), {}
            for at, (first, last, label) in enumerate(self.spans):
                if first in held and last in held:
                    places[at] = len(spans)
                    spans.append((first - held.start, last - held.start, label))
            relations = [
                (places[head], places[tail], label)
                for head, tail, label in self.relations or ()
                if head in places and tail in places
            ]
            yield {
                "shapes": by_token,
                "spans": np.array(spans, np.int64).reshape(-1, 3),
                "relations": np.array(relations, np.int64).reshape(-1, 3),
                "related": np.array(IGNORE if self.relations is None else 1),
            }


def teachable_spans(
    spans: Iterable[Entity], example: Example, ids: Mapping[str, int], longest: int
) -> dict[Entity, Triple]:
    """Of spans by word, those that an answer could have, in order. The others are noted."""
    ends, kept = horizons(example), {}
    for kind, first, end in dict.fromkeys(spans):
        if end - first > longest:
            example.row.note(f"spans of more words than `max_span_length`, {longest}, {_UNTAUGHT}")
        elif first < end and end > ends[first]:
            example.row.note(f"spans that no window holds (see `reader.max_length`), {_UNTAUGHT}")
        elif first < end and kind in ids:
            kept[kind, first, end] = first, end - 1, ids[kind]
    return dict(sorted(kept.items(), key=lambda item: item[1]))


def teachable_relations(
    links: Iterable[Link], spans: Iterable[Entity], example: Example, labels: list[str]
) -> list[Triple]:
    """Likewise, among the teachable `spans`."""
    row, ends, kept = example.row, horizons(example), []
    places = {span: at for at, span in enumerate(spans)}
    for head, tail, label in links:
        if head == tail or head not in places or tail not in places:
            row.note(f"relations of a span to itself or to one that is left out, {_UNTAUGHT}")
        elif max(head[2], tail[2]) > ends[min(head[1], tail[1])]:
            row.note(f"relations that no window holds (see `reader.max_length`), {_UNTAUGHT}")
        elif abs(places[head] - places[tail]) > NEIGHBOURS:
            row.note(f"relations of spans that are over {NEIGHBOURS} spans apart, {_UNTAUGHT}")
        elif label in labels:
            kept.append((places[head], places[tail], labels.index(label)))
    return kept

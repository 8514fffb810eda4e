"""What differs between two answers to one row, whatever the kind of head."""

import json
from collections.abc import Hashable, Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from palm.targets.mistakes import LabelPair
from palm.targets.target import Prediction

_LEAST_MOVE = 0.1
"""Of a number, in its unit: the labels' standard deviation for a value, and otherwise 1."""
_LEAST_COSINE = 0.99
"""Of two vectors that count as the same."""


class Change(NamedTuple):
    """`size` ranks one head's changes, and `moves` has each label that gave way to another."""

    is_real: bool
    size: float
    old: str
    new: str
    moves: Sequence[LabelPair] = ()


class _Decision(NamedTuple):
    """One thing that an answer says, without its score. A whole text has no `place`."""

    place: Hashable
    label: str | None
    shown: str


def change_between(old: Prediction, new: Prediction, unit: float) -> Change:
    """Scores alone change nothing, unless a number is all that the head gives."""
    if "vector" in new:
        same_width = len(old["vector"]) == len(new["vector"])
        cosine = float(np.dot(old["vector"], new["vector"])) if same_width else 0.0
        return Change(cosine < _LEAST_COSINE, 1 - cosine, "", f"cosine {cosine:.3f} with the old")
    if numbers := [key for key in new if key in old and _is_all_numbers(new)]:
        size = max(abs(new[key] - old[key]) for key in numbers)
        before, after = (" | ".join(f"{one[key]:.4g}" for key in numbers) for one in (old, new))
        return Change(size > _LEAST_MOVE * unit, size, before, after)
    ours, theirs = (dict.fromkeys(_decisions(answer)) for answer in (old, new))
    gone, added = [d for d in ours if d not in theirs], [d for d in theirs if d not in ours]
    size = old["score"] + new["score"] if "score" in old.keys() & new else len(gone) + len(added)
    # Of a long text's spans, only those that differ are worth reading.
    before, after = (
        " | ".join(one.shown for one in own if one.place is None or one not in other)
        for own, other in ((ours, theirs), (theirs, ours))
    )
    return Change(bool(gone or added), size, before, after, list(_moves(gone, added)))


def _is_all_numbers(answer: Prediction) -> bool:
    return all(isinstance(value, float) for value in answer.values())


def _decisions(answer: Prediction) -> Iterator[_Decision]:
    if answer.keys() >= {"tokens", "heads", "relations"}:
        words = ["the root", *answer["tokens"]]
        for at, (head, label) in enumerate(zip(answer["heads"], answer["relations"], strict=True)):
            yield _Decision((at, head), label, f"{words[at + 1]} → {label} of {words[head]}")
    elif answer.keys() >= {"tokens", "tags"} and not answer.get("spans"):
        for at, (word, tag) in enumerate(zip(answer["tokens"], answer["tags"], strict=True)):
            if tag != "O":
                yield _Decision(at, tag, f"{word} → {tag}")
    elif "spans" in answer:
        spans = answer["spans"]
        places = [(span["start"], span["end"]) for span in spans]
        for place, span in zip(places, spans, strict=True):
            yield _Decision(place, span["label"], f"{span['text']} → {span['label']}")
        for link in answer.get("relations", ()):
            head, tail, label = link["head"], link["tail"], link["label"]
            shown = f"{spans[head]['text']} → {label} → {spans[tail]['text']}"
            yield _Decision((places[head], places[tail]), label, shown)
    elif "labels" in answer or "label" in answer:
        for label in map(str, answer["labels"] if "labels" in answer else [answer["label"]]):
            yield _Decision(None, label, label + " (abstains)" * bool(answer.get("abstain")))
    elif "fills" in answer:
        for fill in answer["fills"]:
            yield _Decision(fill["start"], None, fill["candidates"][0]["token"])
    elif "text" in answer:
        yield _Decision(None, None, answer["text"])
    else:
        without_scores = json.loads(json.dumps(answer), parse_float=lambda _: "…")
        yield _Decision(None, None, json.dumps(without_scores, ensure_ascii=False))


def _moves(gone: Sequence[_Decision], added: Sequence[_Decision]) -> Iterator[LabelPair]:
    by_place: dict[Hashable, tuple[list[str | None], list[str | None]]] = {}
    for side, decisions in enumerate((gone, added)):
        for one in decisions:
            by_place.setdefault(one.place, ([], []))[side].append(one.label)
    for labels in by_place.values():
        yield from (pair for pair in zip_longest(*labels) if pair[0] != pair[1])

"""What counts as a mistake for each kind of target, and how bad it is."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from palm.data.example import Example
from palm.readers.reader import Reader
from palm.targets import Answers, Classes, LabelSets, MaskedTokens, Preferences, Tags, Values
from palm.targets.answer_overlap import overlap
from palm.targets.target import Prediction, Target

_CONTEXT = 100
"""Characters shown on each side of a mistake in a long text."""


class Mistake(NamedTuple):
    size: float
    texts: list[str]
    gold: list[str]
    predicted: list[str]


Finder = Callable[[Example, Any, Prediction, Any, Reader], Iterator[Mistake]]


def finder_for(target: Target) -> tuple[str, Finder] | None:
    """What a mistake's size is, and what finds a row's mistakes."""
    finders: dict[type, tuple[str, Finder]] = {
        Classes: ("confidence", _of_class),
        LabelSets: ("confidence", _of_label_set),
        Values: ("error", _of_value),
        Preferences: ("margin", _of_preference),
        Tags: ("errors", _of_tags),
        Answers: ("confidence", _of_answer),
        MaskedTokens: ("confidence", _of_masks),
    }
    return next((found for kind, found in finders.items() if isinstance(target, kind)), None)


def _of_class(
    example: Example, gold: str, answer: Prediction, target: Classes, reader: Reader
) -> Iterator[Mistake]:
    if answer["label"] != gold:
        yield Mistake(answer["score"], _texts(example, reader), [gold], [answer["label"]])


def _of_label_set(
    example: Example, gold: frozenset[str], answer: Prediction, target: LabelSets, reader: Reader
) -> Iterator[Mistake]:
    if wrong := gold.symmetric_difference(answer["labels"]):
        size = max(abs(answer["scores"].get(name, 0.0) - (name in gold)) for name in wrong)
        yield Mistake(size, _texts(example, reader), sorted(gold), sorted(answer["labels"]))


def _of_value(
    example: Example, gold: float, answer: Prediction, target: Values, reader: Reader
) -> Iterator[Mistake]:
    if error := abs(answer["value"] - gold):
        yield Mistake(error, _texts(example, reader), [f"{gold:g}"], [f"{answer['value']:.4g}"])


def _of_preference(
    example: Example, gold: bool, answer: Prediction, target: Preferences, reader: Reader
) -> Iterator[Mistake]:
    if (margin := answer["negative_score"] - answer["score"]) >= 0:
        query, *better = _texts(example, reader)
        yield Mistake(margin, [query], better, _cells(example, target.label))


def _of_tags(
    example: Example, gold: Any, answer: Prediction, target: Tags, reader: Reader
) -> Iterator[Mistake]:
    if target.scheme == "plain":
        wanted, given = (
            {(tag, *at) for tag, at in zip(tags, example.word_offsets, strict=True)}
            for tags in (gold.tags, answer["tags"])
        )
    else:
        wanted, given = gold.spans, {(s["label"], s["start"], s["end"]) for s in answer["spans"]}
    if wrong := wanted ^ given:
        missed, invented = (
            [f"{example.text[s:e]} → {label}" for label, s, e in sorted(side, key=_by_place)]
            for side in (wanted - given, given - wanted)
        )
        text = _around(example.text, min(start for _, start, _ in wrong))
        yield Mistake(len({span[1:] for span in wrong}), [text], missed, invented)


def _of_answer(
    example: Example, gold: Any, answer: Prediction, target: Answers, reader: Reader
) -> Iterator[Mistake]:
    if not overlap(gold.texts, answer["text"])[0]:
        start = answer["start"] if answer["text"] or not gold.span else gold.span[0]
        texts = [*_cells(example, reader.text or "question"), _around(example.text, start)]
        given = [answer["text"]] if answer["text"] else []
        yield Mistake(answer["score"], texts, list(dict.fromkeys(gold.texts)), given)


def _of_masks(
    example: Example, gold: list[int], answer: Prediction, target: MaskedTokens, reader: Reader
) -> Iterator[Mistake]:
    for token, fill in zip(gold, answer["fills"], strict=True):
        if (best := fill["candidates"][0])["id"] != token:
            start, end = fill["start"], fill["end"]
            before = _around(example.text, start, after=0)
            text = f"{before}____{example.text[end : end + 2 * _CONTEXT]}"
            yield Mistake(best["score"], [text], [reader.tokenizer.token(token)], [best["token"]])


def _by_place(span: tuple[str, int, int]) -> tuple[int, int, str]:
    return span[1], span[2], span[0]


def _texts(example: Example, reader: Reader) -> list[str]:
    first = _cells(example, reader.text) or [example.text]
    return [*first, *_cells(example, reader.text_pair)]


def _cells(example: Example, column: str | None) -> list[str]:
    """A column's text in a list, which is empty if the row lacks the column."""
    value = example.row.value(column) if column else None
    if value is None:
        return []
    return [" ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)]


def _around(text: str, start: int, after: int = 3 * _CONTEXT) -> str:
    first = max(0, start - _CONTEXT)
    return "…" * bool(first) + text[first : start + after]

"""A head's answer as a guess at a row's label cells, and how uncertain that guess is."""

from collections.abc import Iterable, Mapping
from typing import Any

from palm.data.row import Row
from palm.targets import (
    Answers,
    Extractions,
    LabelSets,
    Preferences,
    Tags,
    Target,
    Trees,
    Values,
    Vectors,
)
from palm.targets.target import Prediction


def label_columns(target: Target) -> list[str]:
    """The columns that a user fills in for a head."""
    columns = [target.label]
    if isinstance(target, Extractions):
        columns.append(target.relations)
    if isinstance(target, Trees):
        columns.append(target.head)
    return [column for column in columns if column]


def takes_spans(target: Target, labelled: Iterable[Row]) -> bool:
    """Whether a tagger's rows give spans, and not a tag for each word."""
    if not isinstance(target, Tags):
        return False
    return bool(target.unit or target.offsets) or any(map(target.spans_of, labelled))


def guessed_cells(target: Target, answer: Prediction, *, as_spans: bool) -> dict[str, Any]:
    """By label column, spelled as the head reads its labels, so that a guess can be copied."""
    cells: list[Any] = []
    if isinstance(target, Trees):
        cells = [_joined(answer["relations"], " "), _joined(answer["heads"], " ")]
    elif isinstance(target, Tags) and not as_spans:
        cells = [_joined(answer["tags"], " ")]
    elif isinstance(target, Tags | Extractions):
        cells = [list(map(_unscored, answer.get(key, ()))) for key in ("spans", "relations")]
    elif isinstance(target, LabelSets):
        cells = [_joined(answer["labels"], target.separator)]
    elif isinstance(target, Answers):
        cells = [[{"text": answer["text"], "answer_start": answer["start"]}] * bool(answer["text"])]
    elif "label" in answer:
        cells = [answer["label"]]
    elif isinstance(answer.get("value"), float):
        cells = [float(f"{answer['value']:.4g}")]
    return dict(zip(label_columns(target), cells, strict=False))


def may_give_scores(target: Target) -> bool:
    """False for heads whose answers are known to have no probability."""
    return not isinstance(target, Values | Trees | Vectors)


def uncertainty(target: Target, answer: Prediction) -> float:
    """Higher where a label would teach more. A classifier's answer must have its `top` two."""
    if isinstance(target, LabelSets):
        return sum(min(score, 1 - score) for score in answer["scores"].values())
    if isinstance(target, Preferences):
        return min(answer["score"], 1 - answer["score"])
    if len(top := answer.get("top", ())) > 1:
        return 1 - top[0]["score"] + top[1]["score"]
    parts = [answer, *answer.get("spans", ()), *answer.get("relations", ())]
    return sum(1 - part["score"] for part in parts if isinstance(part, Mapping) and "score" in part)


def _joined(items: list[Any], separator: str) -> Any:
    """A text, which is easier to correct than a list, unless it would be read back otherwise."""
    text = separator.join(map(str, items))
    return text if text.split(separator) == list(map(str, items)) else items


def _unscored(part: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in part.items() if key != "score"}

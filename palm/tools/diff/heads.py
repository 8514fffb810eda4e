"""One head's differences, counted as the rows pass."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict

from palm.data.example import Example
from palm.datasets.codec import Codec
from palm.datasets.scoring import Scored, label_scores
from palm.errors import PalmError
from palm.inference.differences import Reference
from palm.targets.mistakes import LabelPair, texts_of
from palm.targets.protocols import (
    FindsMistakes,
    KnowsItsLabels,
    PairsValues,
    RelatesRows,
    ShortensAnswers,
    offers,
)
from palm.targets.renaming import Renaming
from palm.targets.target import Prediction
from palm.tools.diff.answers import Change, change_between
from palm.tools.diff.changed_rows import ChangedRows, Kind, Record
from palm.tools.diff.renaming import Names, reading_old_names, rename_answer

_MOST_LABELS, _MOST_EXAMPLES = 10, 50


class Move(TypedDict):
    old: str | None
    new: str | None
    count: int


class LabelChange(TypedDict):
    label: str
    support: int
    old_f1: float
    new_f1: float


class Score(TypedDict):
    """On the rows that have a label. `drop` is in points, and the rest in the metric's unit."""

    rows: int
    fixed: int
    broken: int
    metric: str
    old: float
    new: float
    difference: float
    interval: list[float]
    drop: float
    labels: list[LabelChange]


class HeadReport(TypedDict):
    rows: int
    changed: int
    renamed: dict[str, str | None]
    moves: list[Move]
    score: Score | None
    examples: list[Record]


class _Error(NamedTuple):
    """How wrong an answer is: 0 or 1, or for a number how far off."""

    size: float
    gold: Sequence[str] = ()
    is_distance: bool = False
    parts: float | None = None
    """The number of wrong spans, tags or arcs, where a row can have several."""


class HeadDiff:
    """Pairs of anything are the old model's and the new one's."""

    def __init__(
        self, name: str, codecs: Sequence[Codec], names: Names, changed_rows: ChangedRows
    ) -> None:
        self.name, self.rows = name, 0
        self.warnings: list[str] = []
        self.shares_column = False
        """Whether another head reads its labels' column, so that they may not be its own."""
        self._readers = [codec.reader for codec in codecs]
        self._scored = [Scored(codec.targets[name]) for codec in codecs]
        self.target = self._scored[1].target
        self._names, self._reading = Renaming(names), reading_old_names(self.target, names)
        self._changed_rows, self._is_scored = changed_rows, True
        self._kinds, self._moves = Counter[Kind](), Counter[LabelPair]()
        self._waiting: list[tuple[Sequence[Example], Change]] = []

    def add(self, examples: Sequence[Example], answers: Sequence[Prediction]) -> None:
        self.rows += 1
        answers = [rename_answer(answers[0], self._names), answers[1]]
        change = change_between(answers[0], answers[1], getattr(self.target, "scale", 1.0))
        self._moves.update(change.moves)
        if not (golds := self._golds(examples)):
            return self._count(examples[1], change)
        for scored, gold, answer in zip(self._scored, golds, answers, strict=True):
            target = scored.target
            scored.golds.append(gold)
            needed = target.for_scoring(answer) if offers(target, ShortensAnswers) else answer
            scored.predictions.append(needed)
        if offers(self.target, RelatesRows):
            return self._waiting.append((examples, change))
        return self._count(examples[1], change, self._errors(examples, golds, answers))

    def report(self) -> HeadReport:
        """Once, when all rows are in."""
        for scored in self._scored if self._waiting else ():
            scored.relate()
        for at, (examples, change) in enumerate(self._waiting):
            golds = [scored.golds[at] for scored in self._scored]
            answers = [scored.predictions[at] for scored in self._scored]
            self._count(examples[1], change, self._errors(examples, golds, answers))
        commonest = self._moves.most_common(_MOST_LABELS)
        return HeadReport(
            rows=self.rows,
            changed=self._kinds.total(),
            renamed=dict(self._names.names),
            moves=[Move(old=old, new=new, count=count) for (old, new), count in commonest],
            score=self._score(),
            examples=list(self._changed_rows.of(self.name, _MOST_EXAMPLES)),
        )

    def _golds(self, examples: Sequence[Example]) -> list[Any]:
        """Read for each model, as they may split a text into other words."""
        golds = []
        for example in examples if self._is_scored else ():
            example.row.reread()
            try:
                golds.append(self._reading.gold(example))
            except PalmError as error:
                if not self.shares_column:
                    raise
                self.warnings.append(f"Head {self.name!r} cannot be scored on this file: {error}")
                self._is_scored = False
                return []
        return [] if any(gold is None for gold in golds) else golds

    def _errors(
        self, examples: Sequence[Example], golds: Sequence[Any], answers: Sequence[Prediction]
    ) -> list[_Error]:
        errors = []
        for side, (gold, answer) in enumerate(zip(golds, answers, strict=True)):
            target = self._scored[side].target
            if offers(target, PairsValues) and (values := list(target.pair_values(gold, answer))):
                distance = sum(abs(label - given) for label, given in values)
                errors.append(_Error(distance, [f"{label:g}" for label, _ in values], True))
            elif offers(target, FindsMistakes):
                found = [*target.find_mistakes(gold, answer, examples[side], self._readers[side])]
                wanted = [text for one in found for text in one.gold]
                has_parts = "tokens" in answer or "spans" in answer
                parts = sum(one.size for one in found) if has_parts else None
                errors.append(_Error(bool(found), wanted, parts=parts))
            else:
                score = target.score([gold], [answer])[target.metric]
                errors.append(_Error(score if target.lower_is_better(target.metric) else -score))
        return errors

    def _count(self, example: Example, change: Change, errors: Sequence[_Error] = ()) -> None:
        old, new = errors or (_Error(0), _Error(0))
        if not change.is_real and (old.size == new.size or new.is_distance):
            return
        kind: Kind = "changed"
        if old.size != new.size:
            kind = "broken" if new.size > old.size else "fixed"
        self._kinds[kind] += 1
        size = change.size if new.parts is None or old.parts is None else new.parts - old.parts
        shown = {"gold": " | ".join(new.gold or old.gold), "old": change.old, "new": change.new}
        texts = dict(zip(("text", "text_pair"), texts_of(example, self._readers[1]), strict=False))
        self._changed_rows.add(self.name, example.row, kind, size, shown | texts)

    def _score(self) -> Score | None:
        old, new = self._scored
        if not (new.golds and self._is_scored):
            return None
        target = self.target
        if offers(target, KnowsItsLabels) and not target.knows_any(new.golds):
            self.warnings.append(
                f"Head {self.name!r} knows none of these labels, so it is not scored."
            )
            return None
        if unlabelled := self.rows - len(new.golds):
            self.warnings.append(
                f"Head {self.name!r}: rows with no label, so not scored: {unlabelled:,}"
            )
        before, after = old.metrics(), new.metrics()
        # A head that has gained relations, say, has another main metric than it had.
        names = (target.metric, old.target.metric, *after)
        reference = Reference(old, metric := next(m for m in names if m in before and m in after))
        gap, margin = after[metric] - before[metric], reference.margin(new)
        widest = reference.widest_gap
        return Score(
            rows=len(new.golds),
            fixed=self._kinds["fixed"],
            broken=self._kinds["broken"],
            metric=metric,
            old=before[metric],
            new=after[metric],
            difference=gap,
            interval=[max(gap - margin, -widest), min(gap + margin, widest)],
            drop=reference.drop(after[metric]),
            labels=_label_changes(old.label_pairs(), new.label_pairs()),
        )


def _label_changes(old: Counter[LabelPair], new: Counter[LabelPair]) -> list[LabelChange]:
    """By the change in F1 times the support, so that one row of a rare label does not lead."""
    before, after = ({one["label"]: one for one in label_scores(pairs)} for pairs in (old, new))
    changes = [
        LabelChange(
            label=label,
            support=scores["support"],
            old_f1=before.get(label, {}).get("f1", 0.0),
            new_f1=scores["f1"],
        )
        for label, scores in after.items()
    ]
    moved = [one for one in changes if one["old_f1"] != one["new_f1"]]
    moved.sort(key=lambda one: -abs(one["new_f1"] - one["old_f1"]) * one["support"])
    return moved[:_MOST_LABELS]

"""Annotated rows beside a model's answers, and their metrics."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from palm.data.example import Example
from palm.data.row import Row
from palm.datasets.codec import Codec
from palm.readers.reader import Reader
from palm.targets import Target
from palm.targets.confidence import Judged, calibration_error
from palm.targets.mistakes import LabelPair, Mistake
from palm.targets.protocols import (
    FindsMistakes,
    GivesScores,
    HasBaseline,
    PairsLabels,
    PairsValues,
    RelatesRows,
    offers,
)
from palm.targets.target import Prediction

Scores = dict[str, dict[str, float]]
"""Metrics by head."""

CHUNK_ROWS = 1024
"""Rows in memory at a time: enough for batches of equal length, few enough to stream."""

_OF_SCORES = ("calibration_error", "answered", "answered_accuracy")

ItemT = TypeVar("ItemT")


def chunks(items: Iterable[ItemT], size: int = CHUNK_ROWS) -> Iterator[list[ItemT]]:
    remaining = iter(items)
    while chunk := list(islice(remaining, size)):
        yield chunk


def lacking_label(head: str) -> str:
    return f"rows with no label for head {head!r}, left out of its score"


@dataclass
class Annotated:
    """A dev or test file: its examples, and each head's gold or None for each."""

    examples: list[Example]
    golds: dict[str, list[Any]]

    @classmethod
    def read(cls, rows: Iterable[Row], codec: Codec) -> "Annotated":
        examples = [example for chunk in chunks(rows) for example in codec.reader.encode(chunk)]
        golds = {head: [t.gold(e) for e in examples] for head, t in codec.targets.items()}
        for head, of_head in golds.items():
            if any(gold is not None for gold in of_head):
                for example, gold in zip(examples, of_head, strict=True):
                    if gold is None:
                        example.row.note(lacking_label(head))
        return cls(examples, golds)

    def sample(self, size: int) -> "Annotated":
        """The first rows that have each head's gold."""
        firsts = (
            [i for i, g in enumerate(of) if g is not None][:size] for of in self.golds.values()
        )
        rows = sorted({row for of_head in firsts for row in of_head})
        golds = {head: [of_head[row] for row in rows] for head, of_head in self.golds.items()}
        return Annotated([self.examples[row] for row in rows], golds)

    def warnings(self) -> list[str]:
        sources = {id(example.row.source): example.row.source for example in self.examples}
        return [warning for source in sources.values() for warning in source.warnings()]

    def unlabelled_heads(self) -> list[str]:
        return [head for head, golds in self.golds.items() if all(gold is None for gold in golds)]

    def beside(self, answers: Sequence[dict[str, Prediction]], codec: Codec) -> dict[str, "Scored"]:
        """Pair the gold with the answers, for each head that has any gold."""
        scored: dict[str, Scored] = {}
        for head, golds in self.golds.items():
            for example, gold, answer in zip(self.examples, golds, answers, strict=True):
                if gold is not None:
                    if head not in scored:
                        scored[head] = Scored(codec.targets[head])
                    scored[head].add(example, gold, answer[head])
        for one in scored.values():
            one.relate()
        return scored


class Wrong(NamedTuple):
    """A mistake with its row."""

    row: Row
    mistake: Mistake
    score: float | None
    """The highest that the answer gave to anything wrong, if it has scores."""
    values: tuple[float, float] | None
    """The gold and the answer unrounded, if they are numbers."""


@dataclass
class Scored:
    """One head's annotated rows with its predictions for them."""

    target: Target
    examples: list[Example] = field(default_factory=list)
    golds: list[Any] = field(default_factory=list)
    predictions: list[Prediction] = field(default_factory=list)
    mistakes: list[Wrong] = field(default_factory=list)
    """Empty unless they were asked for."""

    def add(self, example: Example, gold: Any, prediction: Prediction) -> None:
        self.examples.append(example)
        self.golds.append(gold)
        self.predictions.append(prediction)

    def add_mistakes(self, example: Example, gold: Any, answer: Prediction, reader: Reader) -> None:
        target, alone = self.target, Scored(self.target, [example], [gold], [answer])
        if not offers(target, FindsMistakes):
            return
        for mistake in target.find_mistakes(gold, answer, example, reader):
            wrong = (score for score, right in alone.judged() if not right)
            sure = mistake.size if target.mistake_size == "confidence" else max(wrong, default=None)
            values = next(iter(alone.value_pairs()), None)
            self.mistakes.append(Wrong(example.row, mistake, sure, values))

    def relate(self) -> None:
        """Once, when all rows are in. Any part of them is then scored as it fared among all."""
        if offers(self.target, RelatesRows):
            self.predictions = self.target.relate(self.golds, self.predictions)

    def metrics(self) -> dict[str, float]:
        scores = self.target.score(self.golds, self.predictions)
        if offers(self.target, GivesScores):
            scores = {**scores, "calibration_error": calibration_error(self.judged())}
        return {name: float(value) for name, value in scores.items()}

    def baseline(self) -> "Scored | None":
        """The same rows as a rule answers them that never reads the text, if the target has one."""
        target = self.target
        if offers(target, HasBaseline):
            # A plug-in may extend a built-in target and score other answers.
            with suppress(LookupError, TypeError, ValueError, AttributeError):
                answers = target.baseline_answers(self.golds)
                baseline = Scored(self.target, self.examples, self.golds, answers)
                baseline.metrics()
                return baseline
        return None

    def judged(self) -> list[Judged]:
        target = self.target
        return self._over_rows(target.pair_scores) if offers(target, GivesScores) else []

    def label_pairs(self) -> Counter[LabelPair]:
        target = self.target
        return Counter(self._over_rows(target.pair_labels) if offers(target, PairsLabels) else ())

    def value_pairs(self) -> list[tuple[float, float]]:
        target = self.target
        return self._over_rows(target.pair_values) if offers(target, PairsValues) else []

    def _over_rows(self, pairs_of: Callable[[Any, Prediction], Iterable[ItemT]]) -> list[ItemT]:
        rows = zip(self.golds, self.predictions, strict=True)
        return [pair for row in rows for pair in pairs_of(*row)]

    def by(self, column: str, key: str = "group_by") -> dict[str, dict[str, float]]:
        """The metrics, and the number of `rows`, for each value of a column."""
        require_column(self.examples, column, key)
        groups: dict[str, Scored] = {}
        for item in zip(self.examples, self.golds, self.predictions, strict=True):
            value = item[0].row.value(column)
            name = "" if value is None else str(value).strip()
            groups.setdefault(name, Scored(self.target)).add(*item)
        return {
            name: {**group.metrics(), "rows": len(group.golds)}
            for name, group in sorted(groups.items())
        }


def baseline_scores(heads: Mapping[str, Scored]) -> Scores:
    """The metrics of each head's baseline, but for those that are about its scores."""
    baselines = {head: one.baseline() for head, one in heads.items()}
    return {
        head: {name: value for name, value in one.metrics().items() if name not in _OF_SCORES}
        for head, one in baselines.items()
        if one
    }


def label_scores(pairs: Counter[LabelPair]) -> list[dict[str, Any]]:
    """The commonest first. A precision or recall of no cases is None."""
    wanted, given = Counter[str | None](), Counter[str | None]()
    for (gold, guess), count in pairs.items():
        wanted[gold] += count
        given[guess] += count
    names = [name for name in wanted | given if name is not None]
    return [
        {
            "label": name,
            "support": wanted[name],
            "precision": pairs[name, name] / given[name] if given[name] else None,
            "recall": pairs[name, name] / wanted[name] if wanted[name] else None,
            "f1": 2 * pairs[name, name] / (wanted[name] + given[name]),
        }
        for name in sorted(names, key=lambda name: (-wanted[name], name))
    ]


def require_column(examples: Sequence[Example], column: str, key: str) -> None:
    if not any(example.row.column(column) for example in examples):
        raise examples[0].row.missing(column, key)

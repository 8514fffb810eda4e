"""Any number of labels for each text."""

from collections import Counter
from collections.abc import Iterator, Sequence
from heapq import nlargest
from itertools import chain
from typing import Any

import numpy as np

from palm.attrs import BATCH, Arrays, Attr, Attrs
from palm.data.example import Example
from palm.data.row import Row
from palm.errors import PalmError
from palm.readers.reader import Reader
from palm.targets.metrics import macro_f1, share, sigmoid
from palm.targets.mistakes import LabelPair, Mistake, texts_of
from palm.targets.options import check_number
from palm.targets.spelling import is_missing, shown, unpacked
from palm.targets.target import Prediction
from palm.targets.teaching import LabelSetTeaching
from palm.targets.vocabulary import Vocabulary

KEPT_SCORES = 32
"""How many of a row's best scores are kept for scoring. The rest count as 0."""


class LabelSets(Vocabulary):
    """The gold is a frozenset of names. `[]` is the empty set; an empty cell is not annotated."""

    metric = "f1"
    fewest_labels = 1
    teaching = LabelSetTeaching
    label_unit = "rows"
    exclusive_labels = False
    mistake_size = "confidence"

    def __init__(
        self,
        label: str = "label",
        labels: Sequence[Any] | None = None,
        separator: str = ",",
        threshold: float = 0.5,
    ) -> None:
        super().__init__(label, labels)
        if not isinstance(separator, str) or not separator:
            raise PalmError(f"`separator` is {separator!r}. Give what stands between two labels.")
        self.separator = separator
        self.threshold = check_number(
            "threshold", threshold, "a number between 0 and 1", lambda value: 0 < value < 1
        )

    def options(self) -> dict[str, Any]:
        return {**super().options(), "separator": self.separator, "threshold": self.threshold}

    @property
    def label_attrs(self) -> Attrs:
        return {"labels": Attr((BATCH, len(self.labels)))}

    @property
    def output_attrs(self) -> Attrs:
        return {"logits": Attr((BATCH, len(self.labels)))}

    def observe(self, row: Row) -> None:
        if (names := self._read(row)) is not None:
            self._learn(names, row)

    def gold(self, example: Example) -> frozenset[str] | None:
        row, names = example.row, self._read(example.row)
        if names is None:
            if row.value(self.column) is not None:
                row.note(f"rows with an empty {self.column!r} (write [] if no label applies)")
            return None
        for name in names:
            self._note_odd(name, row)
        return frozenset(names)

    def encode(self, gold: frozenset[str], example: Example) -> list[Arrays]:
        marks = np.zeros(len(self.labels), np.float32)
        for name in gold:
            if name in self.ids:
                marks[self.ids[name]] = 1
        return [{"labels": marks}]

    def decode(self, outputs: Sequence[Arrays], example: Example) -> Prediction:
        scores = dict(zip(self.labels, sigmoid(outputs[0]["logits"]).tolist(), strict=True))
        chosen = [name for name, score in scores.items() if score >= self.threshold]
        return {"labels": sorted(chosen, key=lambda name: -scores[name]), "scores": scores}

    def rank(self, outputs: Sequence[Arrays], example: Example) -> list[Prediction]:
        return self._ranked(sigmoid(outputs[0]["logits"]))

    def for_scoring(self, prediction: Prediction) -> Prediction:
        scores = prediction["scores"]
        kept = [*prediction["labels"], *nlargest(KEPT_SCORES, scores, key=scores.get)]
        return {**prediction, "scores": {name: scores[name] for name in kept}}

    def score(
        self, golds: Sequence[frozenset[str]], predictions: Sequence[Prediction]
    ) -> dict[str, float]:
        guesses = [frozenset(prediction["labels"]) for prediction in predictions]
        pairs = list(zip(golds, guesses, strict=True))
        hits = Counter(chain.from_iterable(gold & guess for gold, guess in pairs))
        wanted, given = Counter(chain.from_iterable(golds)), Counter(chain.from_iterable(guesses))
        return {
            "f1": share(2 * hits.total(), wanted.total() + given.total()),
            "macro_f1": macro_f1(hits, wanted, given),
            "exact_match": sum(gold == guess for gold, guess in pairs) / len(pairs),
        }

    def pair_labels(self, gold: frozenset[str], answer: Prediction) -> Iterator[LabelPair]:
        given = answer["labels"]
        for name in gold.union(given):
            yield name if name in gold else None, name if name in given else None

    def find_mistakes(
        self, gold: frozenset[str], answer: Prediction, example: Example, reader: Reader
    ) -> Iterator[Mistake]:
        if wrong := gold.symmetric_difference(answer["labels"]):
            size = max(abs(answer["scores"].get(name, 0.0) - (name in gold)) for name in wrong)
            yield Mistake(size, texts_of(example, reader), sorted(gold), sorted(answer["labels"]))

    def sample_rows(self, texts: Sequence[str]) -> list[dict[str, Any]]:
        names = self.labels or ["1", "2", "3"]
        return [
            {"text": text, self.column: sorted({names[n % len(names)] for n in (at, at // 2)})}
            for at, text in enumerate(texts)
        ]

    def _read(self, row: Row) -> list[str] | None:
        value = unpacked(row.value(self.column))
        if is_missing(value):
            return None
        if isinstance(value, str):
            value = value.split(self.separator)
        elif not isinstance(value, list | tuple):
            value = [value]
        names = [self._spell(item, row) for item in value if not is_missing(item)]
        distinct = list(dict.fromkeys(names))
        if len(distinct) < len(names):
            if set(distinct) <= {"0", "1"} or set(distinct) <= {"false", "true"}:
                raise row.error(
                    f"{shown(value)} in {self.column!r} looks like a mark for each label. "
                    "List the names of the labels that apply instead."
                )
            row.note(f"rows that repeat a label in {self.column!r}")
        return distinct

"""One label for each text or pair of texts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import Any

import numpy as np

from palm.attrs import BATCH, IGNORE, Arrays, Attr, Attrs
from palm.data.example import Example
from palm.data.row import Row
from palm.errors import PalmError
from palm.readers.reader import Reader
from palm.targets.metrics import macro_f1, softmax
from palm.targets.mistakes import LabelPair, Mistake, texts_of
from palm.targets.spelling import is_missing
from palm.targets.target import Prediction
from palm.targets.teaching import ClassTeaching
from palm.targets.vocabulary import Vocabulary


class Classes(Vocabulary):
    """The gold is the label's name."""

    teaching = ClassTeaching
    label_unit = "rows"
    mistake_size = "confidence"

    @property
    def label_attrs(self) -> Attrs:
        return {"labels": Attr((BATCH,), "int64")}

    @property
    def output_attrs(self) -> Attrs:
        return {"logits": Attr((BATCH, len(self.labels)))}

    def observe(self, row: Row) -> None:
        value = row.value(self.column)
        if not is_missing(value):
            self._learn((self._spell(value, row),), row)

    def settle(self) -> None:
        if not self.labels and len(self.counts) > max(50, 0.9 * self.rows):
            raise PalmError(self._too_many(f"{len(self.counts):,} labels in {self.rows:,} rows"))
        super().settle()

    def gold(self, example: Example) -> str | None:
        value = example.row.value(self.column)
        if is_missing(value):
            return None
        name = self._spell(value, example.row)
        self._note_odd(name, example.row)
        return name

    def encode(self, gold: str, example: Example) -> list[Arrays]:
        return [{"labels": np.array(self.ids.get(gold, IGNORE), np.int64)}]

    def decode(self, outputs: Sequence[Arrays], example: Example) -> Prediction:
        probabilities = softmax(outputs[0]["logits"])
        best = int(probabilities.argmax())
        return {"label": self.labels[best], "score": float(probabilities[best])}

    def rank(self, outputs: Sequence[Arrays], example: Example) -> list[Prediction]:
        return self._ranked(softmax(outputs[0]["logits"]))

    def score(self, golds: Sequence[str], predictions: Sequence[Prediction]) -> dict[str, float]:
        guesses = [prediction["label"] for prediction in predictions]
        hits = Counter(gold for gold, guess in zip(golds, guesses, strict=True) if gold == guess)
        return {
            "accuracy": hits.total() / len(golds),
            "f1": macro_f1(hits, Counter(golds), Counter(guesses)),
        }

    def knows_any(self, golds: Sequence[str]) -> bool:
        return not set(self.labels).isdisjoint(golds)

    def pair_labels(self, gold: str, answer: Prediction) -> Iterator[LabelPair]:
        yield gold, answer["label"]

    def find_mistakes(
        self, gold: str, answer: Prediction, example: Example, reader: Reader
    ) -> Iterator[Mistake]:
        if answer["label"] != gold:
            yield Mistake(answer["score"], texts_of(example, reader), [gold], [answer["label"]])

    def sample_rows(self, texts: Sequence[str]) -> list[dict[str, Any]]:
        names = cycle(self.labels or "123")
        return [{"text": text, self.column: next(names)} for text in texts]


class Matches(Classes):
    """Classes of a pair. Each label's probability is given, so that candidates can be ranked."""

    paired = True

    def decode(self, outputs: Sequence[Arrays], example: Example) -> Prediction:
        scores = dict(zip(self.labels, softmax(outputs[0]["logits"]).tolist(), strict=True))
        return {**super().decode(outputs, example), "scores": scores}

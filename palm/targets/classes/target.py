"""One label for each text or pair of texts."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle
from operator import eq
from typing import Any

import numpy as np

from palm.attrs import BATCH, IGNORE, Arrays, Attr, Attrs
from palm.data.example import Example
from palm.data.row import Row
from palm.errors import PalmError
from palm.readers.reader import Reader
from palm.targets.classes.abstaining import check_abstain, shortfall, threshold_for
from palm.targets.classes.weights import ClassWeights, weights_of
from palm.targets.confidence import (
    UNCALIBRATED,
    DevRow,
    Judged,
    fit_temperature,
    fitted_temperature,
)
from palm.targets.metrics import macro_f1, share, softmax
from palm.targets.mistakes import LabelPair, Mistake, texts_of
from palm.targets.pairs import OUTPUTS
from palm.targets.pooling import WindowPooling
from palm.targets.readout import Readout
from palm.targets.spelling import is_missing, shown
from palm.targets.target import Prediction
from palm.targets.teaching import ClassTeaching
from palm.targets.vocabulary import Vocabulary


class Classes(Vocabulary):
    """The gold is the label's name.

    Args:
        labels: A list, or each label's description by its name.
        abstain: `{"below": 0.6}` marks answers with a lower score; `{"accuracy": 0.95}` fits a
            score on the dev rows from which new rows have that accuracy.
    """

    pooling = WindowPooling("logits")
    teaching = ClassTeaching
    compares_vectors = True
    hub_task = "text-classification"
    label_unit = "rows"
    mistake_size = "confidence"
    boldness_of = "its answers are one label"
    gives_scores = True
    baseline_rule = "always answering the commonest label"
    class_weights: ClassWeights | None = None
    """Its head's, as `weigh` sets them. They are saved apart from the options."""

    def __init__(
        self,
        label: str = "label",
        labels: Sequence[Any] | Mapping[Any, str | None] | None = None,
        *,
        abstain: Mapping[str, Any] | None = None,
        rename: Mapping[Any, Any] | None = None,
    ) -> None:
        described = labels if isinstance(labels, Mapping) else {}
        names = list(labels) if isinstance(labels, Mapping) else labels
        super().__init__(label, names, rename=rename)
        self.descriptions: dict[str, str] = {}
        """What a label means, in words. One that is not here is described by its name alone."""
        for name, text in zip(self.labels, described.values(), strict=False):
            if not isinstance(text, str | None):
                raise PalmError(f"In `labels`, {name!r} has {shown(text)}. Describe it in words.")
            if text and text.strip():
                self.descriptions[name] = text.strip()
        self._abstain = {} if abstain is None else check_abstain(abstain)

    def options(self) -> dict[str, Any]:
        return super().options() | ({"abstain": self._abstain} if self._abstain else {})

    def weigh(self, class_weights: ClassWeights) -> None:
        """Count each row by its label's weight, in the main metric and in calibration."""
        self.class_weights = class_weights
        if self.metric == "accuracy" and type(self).score is Classes.score:
            self.metric = "weighted_accuracy"

    @property
    def label_weights(self) -> np.ndarray:
        """What a training row of each label counts for."""
        return weights_of(self.labels, self.class_weights, self.counts)

    @property
    def label_attrs(self) -> Attrs:
        return {"labels": Attr((BATCH,), "int64")}

    @property
    def output_attrs(self) -> Attrs:
        return OUTPUTS if self.bi_encoder else {"logits": Attr((BATCH, len(self.labels)))}

    def observe(self, row: Row) -> None:
        if (name := self._read(row)) is not None:
            self._learn((name,), row)

    def settle(self) -> None:
        if not self.labels and len(self.counts) > max(50, 0.9 * self.rows):
            raise PalmError(self._too_many(f"{len(self.counts):,} labels in {self.rows:,} rows"))
        super().settle()

    def gold(self, example: Example) -> str | None:
        if (name := self._read(example.row)) is not None:
            self._note_odd(name, example.row)
        return name

    def encode(self, gold: str, example: Example) -> list[Arrays]:
        return [{"labels": np.array(self.ids.get(gold, IGNORE), np.int64)}]

    def decode(self, outputs: Sequence[Arrays], example: Example) -> Prediction:
        probabilities = self._probabilities(outputs)
        best = int(probabilities.argmax())
        answer: Prediction = {"label": self.labels[best], "score": float(probabilities[best])}
        if self._abstain:
            answer["abstain"] = answer["score"] < self._least_score or not example.text.strip()
        return answer

    @property
    def _least_score(self) -> float:
        # Until it is fitted, an accuracy is best matched by a score of the same size.
        (asked,) = self._abstain.values()
        return float(self._abstain.get("below") or self.calibration.get("abstain_below", asked))

    def readout(self) -> Readout:
        scale, problem = 1 / fitted_temperature(self.calibration), "single_label_classification"
        plain = Readout(self.labels, scale, squash="softmax", problem=problem)
        if not self._abstain:
            return plain
        note = (
            "The library never abstains. palm does on an empty text, and where the best score is "
            f"under {self._least_score:.4f} (`palm.abstain_below` in `config.json`)."
        )
        return plain._replace(rules={"abstain_below": self._least_score}, notes=[note])

    def rank(self, outputs: Sequence[Arrays], example: Example) -> list[Prediction]:
        return self._ranked(self._probabilities(outputs))

    def calibrate(self, dev: Sequence[DevRow]) -> list[str]:
        self.calibration = {}
        if not dev:
            return [UNCALIBRATED]
        logits = np.array([row.outputs[0]["logits"] for row in dev], np.float64)
        right = logits.argmax(axis=1) == [self.ids.get(row.gold, IGNORE) for row in dev]
        logits -= logits.max(axis=1, keepdims=True)

        def scores_at(temperature: float) -> np.ndarray:
            return 1 / np.exp(logits / temperature).sum(axis=1)

        temperature = fit_temperature(scores_at, right, self._weights([row.gold for row in dev]))
        self.calibration = fitted = {"temperature": temperature}
        if not (accuracy := self._abstain.get("accuracy")):
            return []
        # A blank text is never answered, whatever its score.
        has_text = np.array([bool(row.example.text.strip()) for row in dev])
        judged = accuracy, scores_at(temperature)[has_text], right[has_text]
        fitted |= {"accuracy": accuracy, "abstain_below": threshold_for(*judged)}
        return shortfall(*judged)

    @property
    def unfitted(self) -> str | None:
        fitted = self._abstain.get("accuracy") in (None, self.calibration.get("accuracy"))
        return None if fitted else "abstain.accuracy"

    def score(self, golds: Sequence[str], predictions: Sequence[Prediction]) -> dict[str, float]:
        guesses = [prediction["label"] for prediction in predictions]
        hits = Counter(gold for gold, guess in zip(golds, guesses, strict=True) if gold == guess)
        scores = {
            "accuracy": hits.total() / len(golds),
            "f1": macro_f1(hits, Counter(golds), Counter(guesses)),
        }
        if self.class_weights is not None:
            weights, is_right = self._weights(golds), list(map(eq, golds, guesses))
            scores["weighted_accuracy"] = share(float(weights @ is_right), float(weights.sum()))
        if self._abstain:
            rows = zip(golds, predictions, strict=True)
            right = [gold == answer["label"] for gold, answer in rows if not answer["abstain"]]
            scores["answered"] = len(right) / len(golds)
            scores["answered_accuracy"] = share(sum(right), len(right))
        return scores

    def baseline_answers(self, golds: Sequence[str]) -> list[Prediction]:
        totals = Counter[str]()
        for gold, weight in zip(golds, self._weights(golds).tolist(), strict=True):
            totals[gold] += weight
        return [{"label": totals.most_common(1)[0][0], "abstain": False}] * len(golds)

    def pair_scores(self, gold: str, answer: Prediction) -> Iterator[Judged]:
        if "score" in answer:
            yield answer["score"], answer.get("label") == gold

    def knows_any(self, golds: Sequence[str]) -> bool:
        return not set(self.labels).isdisjoint(golds)

    def boldness(self, answers: Sequence[Prediction]) -> float:
        return max(Counter(answer["label"] for answer in answers).values()) / len(answers)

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

    def _weights(self, golds: Sequence[str]) -> np.ndarray:
        return weights_of(golds, self.class_weights, Counter(golds))

    def _read(self, row: Row) -> str | None:
        value = row.value(self.column)
        return None if is_missing(value) else self._renamed(self._spell(value, row), row)

    def _probabilities(self, outputs: Sequence[Arrays]) -> np.ndarray:
        return softmax(outputs[0]["logits"], fitted_temperature(self.calibration))


class Matches(Classes):
    """Classes of a pair. Each label's probability is given, so that candidates can be ranked."""

    paired = True

    def decode(self, outputs: Sequence[Arrays], example: Example) -> Prediction:
        scores = dict(zip(self.labels, self._probabilities(outputs).tolist(), strict=True))
        return {**super().decode(outputs, example), "scores": scores}

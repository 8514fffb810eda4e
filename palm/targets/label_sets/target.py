"""Any number of labels for each text."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from statistics import fmean
from typing import Any

import numpy as np

from palm.attrs import BATCH, Arrays, Attr, Attrs
from palm.data.example import Example
from palm.data.row import Row
from palm.errors import PalmError
from palm.readers.reader import Reader
from palm.targets.confidence import (
    UNCALIBRATED,
    DevRow,
    Judged,
    fit_sigmoid,
    fit_thresholds,
    fitted_temperature,
)
from palm.targets.empty_cells import EmptyCells
from palm.targets.metrics import macro_f1, share, sigmoid
from palm.targets.mistakes import LabelPair, Mistake, texts_of
from palm.targets.options import check_number
from palm.targets.pooling import WindowPooling
from palm.targets.readout import Readout
from palm.targets.spelling import is_missing, shown
from palm.targets.target import Prediction
from palm.targets.teaching import LabelSetTeaching
from palm.targets.vocabulary import Vocabulary

KEPT_SCORES = 32
"""How many of a row's best scores calibration looks at."""
THRESHOLD_WITHOUT_DEV = 0.2
"""Below a half, as a head that has seen few rows is seldom that sure of any label."""


class LabelSets(Vocabulary):
    """The gold is a frozenset of names. `[]` is the empty set; `empty` says if a blank is."""

    pooling = WindowPooling("logits")
    metric = "f1"
    hub_task = "text-classification"
    baseline_rule = "always answering the commonest labels"
    fewest_labels = 1
    teaching = LabelSetTeaching
    label_unit = "rows"
    exclusive_labels = False
    mistake_size = "confidence"
    boldness_of = "the labels are given to a row"
    gives_scores = True
    file_keys = Vocabulary.file_keys | {"empty"}

    def __init__(
        self,
        label: str = "label",
        labels: Sequence[Any] | None = None,
        separator: str = ",",
        threshold: float | None = None,
        *,
        rename: Mapping[Any, Any] | None = None,
        empty: str | None = None,
    ) -> None:
        super().__init__(label, labels, rename=rename)
        if not isinstance(separator, str) or not separator:
            raise PalmError(f"`separator` is {separator!r}. Give what stands between two labels.")
        self.separator = separator
        self._threshold: float | None = None
        if threshold is not None:
            self.threshold = threshold
        self.empty_cells = EmptyCells(label, empty)
        self._rows_without_labels = 0

    @property
    def threshold(self) -> float:
        """The user's, or else the fitted one that labels share."""
        return float(self._threshold or self.calibration.get("threshold", 0.5))

    @threshold.setter
    def threshold(self, value: float) -> None:
        wanted = "a number between 0 and 1"
        self._threshold = check_number("threshold", value, wanted, lambda value: 0 < value < 1)

    def options(self) -> dict[str, Any]:
        own = {"separator": self.separator, "threshold": self._threshold}
        return super().options() | own | self.empty_cells.options()

    @property
    def label_attrs(self) -> Attrs:
        return {"labels": Attr((BATCH, len(self.labels)))}

    @property
    def output_attrs(self) -> Attrs:
        return {"logits": Attr((BATCH, len(self.labels)))}

    def observe(self, row: Row) -> None:
        has_labels = self.empty_cells.read(row) not in (None, [], ())
        self.empty_cells.observe(row, has_labels=has_labels, blank_may_be_negative=True)
        if (names := self._read(row)) is not None:
            self._learn(names, row)
            self._rows_without_labels += not names

    def settle(self) -> None:
        self.empty_cells.check()
        super().settle()

    def gold(self, example: Example) -> frozenset[str] | None:
        row, names = example.row, self._read(example.row)
        if names is None:
            if row.value(self.column) is not None and not self.empty_cells.reading:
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
        scores = dict(zip(self.labels, self._probabilities(outputs).tolist(), strict=True))
        thresholds, at_least_one = self._rules()
        chosen = [name for name, score in scores.items() if score >= thresholds[name]]
        if not chosen and at_least_one:
            chosen = [max(scores, key=scores.__getitem__)]
        return {"labels": sorted(chosen, key=lambda name: -scores[name]), "scores": scores}

    def _rules(self) -> tuple[dict[str, float], bool]:
        """Each label's threshold, and whether the best is given if none reaches its own."""
        fitted = {} if self._threshold else self.calibration
        thresholds = dict.fromkeys(self.labels, self.threshold) | fitted.get("thresholds", {})
        return thresholds, bool(fitted.get("at_least_one"))

    def readout(self) -> Readout:
        thresholds, at_least_one = self._rules()
        note = (
            "The library gives scores and chooses no labels. palm gives each label whose score "
            "reaches its threshold (`palm.thresholds` in `config.json`)"
            + (", or else the best one." if at_least_one else ".")
        )
        return Readout(
            self.labels,
            scale=1 / fitted_temperature(self.calibration),
            shift=self.calibration.get("bias", 0.0),
            squash="sigmoid",
            problem="multi_label_classification",
            rules={"thresholds": thresholds, "at_least_one": at_least_one},
            notes=[note],
        )

    def rank(self, outputs: Sequence[Arrays], example: Example) -> list[Prediction]:
        return self._ranked(self._probabilities(outputs))

    def calibrate(self, dev: Sequence[DevRow]) -> list[str]:
        # A head that gains labels has had other rows, which may have had none.
        so_far = self.calibration.get("at_least_one", True)
        # So may the rows that were skipped, and those that were held out.
        may_have_none = self._rows_without_labels or self.empty_cells.skipped
        always = so_far and self.rows > 0 and not may_have_none and all(row.gold for row in dev)
        unset = self._threshold is None
        fitted: dict[str, Any] = {"threshold": THRESHOLD_WITHOUT_DEV, "at_least_one": always}
        self.calibration = fitted = fitted if unset else {}
        wanted = Counter(chain.from_iterable(row.gold for row in dev))
        if wanted.keys().isdisjoint(self.ids):
            return [UNCALIBRATED]
        # Each row's best labels, in order. The rest are too many, and far from any threshold.
        everything = np.array([row.outputs[0]["logits"] for row in dev])
        best = np.argsort(-everything, axis=1, kind="stable")[:, :KEPT_SCORES]
        logits = np.take_along_axis(everything, best, axis=1).astype(np.float64)
        names = np.array(self.labels, object)[best]
        right = np.array([[n in row.gold for n in of] for row, of in zip(dev, names, strict=True)])
        temperature, bias = fit_sigmoid(logits, right)
        fitted |= {"temperature": temperature, "bias": bias}
        if unset:
            scores = sigmoid(logits / temperature + bias)
            counts = np.array([wanted[name] for name in self.labels])
            shared, own = fit_thresholds(scores.ravel(), right.ravel(), best.ravel(), counts)
            fitted |= {"threshold": shared, "thresholds": {self.labels[i]: own[i] for i in own}}
        return []

    def answer_scores(self, answer: Prediction) -> list[float]:
        scores = answer.get("scores", {})
        return [scores[name] for name in answer.get("labels", ()) if name in scores]

    def pair_scores(self, gold: frozenset[str], answer: Prediction) -> Iterator[Judged]:
        scores = answer.get("scores", {})
        return ((scores[name], name in gold) for name in answer.get("labels", ()) if name in scores)

    def for_scoring(self, prediction: Prediction) -> Prediction:
        scores = prediction.get("scores", {})
        chosen = {name: scores[name] for name in prediction.get("labels", ()) if name in scores}
        return {**prediction, "scores": chosen}

    def baseline_answers(self, golds: Sequence[frozenset[str]]) -> list[Prediction]:
        counts = Counter(chain.from_iterable(map(sorted, golds))).most_common()
        hits = np.cumsum([0, *(count for _, count in counts)])
        # As many of them as give the best F1.
        best = (hits / (hits[-1] + len(golds) * np.arange(len(hits))).clip(min=1)).argmax()
        return [{"labels": [name for name, _ in counts[:best]]}] * len(golds)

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

    def boldness(self, answers: Sequence[Prediction]) -> float:
        return fmean(len(answer["labels"]) for answer in answers) / len(self.labels)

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

    def _probabilities(self, outputs: Sequence[Arrays]) -> np.ndarray:
        logits = outputs[0]["logits"].astype(np.float64)
        return sigmoid(
            logits / fitted_temperature(self.calibration) + self.calibration.get("bias", 0.0)
        )

    def _read(self, row: Row) -> list[str] | None:
        if (value := self.empty_cells.read(row)) is None:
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
        renamed = (self._renamed(name, row) for name in distinct)
        return list(dict.fromkeys(name for name in renamed if name is not None))

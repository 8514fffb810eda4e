"""One tag for each word, and the entities that the tags spell."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from palm.attrs import BATCH, TOKENS, Arrays, Attr, Attrs
from palm.data.example import Example
from palm.errors import PalmError
from palm.readers.reader import Reader
from palm.targets.confidence import (
    UNCALIBRATED,
    DevRow,
    Judged,
    fit_temperature,
    fitted_temperature,
    spread,
)
from palm.targets.metrics import share
from palm.targets.mistakes import LabelPair, Mistake
from palm.targets.options import check_flag
from palm.targets.readout import Readout
from palm.targets.schemes import (
    OUTSIDE,
    Entity,
    read_entities,
)
from palm.targets.tags.chain import entity_scores
from palm.targets.tags.labels import TagLabels, in_characters
from palm.targets.tags.scoring import UNKNOWN, Tagging, label_pairs, metrics, mistakes
from palm.targets.tags.viterbi import best_path
from palm.targets.target import Prediction
from palm.targets.teaching import TagTeaching

_CALIBRATION_ROWS = 500
"""Rows with entities enough to fit one number."""


class Tags(TagLabels):
    """Reads tags per word or character spans, and decodes a whole row at once.

    With `crf`, which a head sets, decoding also reads the output `transitions`.
    """

    metric = "f1"
    teaching = TagTeaching
    label_unit = "entities"
    mistake_size = "errors"
    baseline_rule = "giving every word the commonest tag"
    gives_scores = False
    boldness_of = "the words are tagged"

    def __init__(
        self,
        label: str = "label",
        labels: Sequence[Any] | None = None,
        scheme: str = "auto",
        *,
        crf: bool = False,
        unit: str | None = None,
        offsets: str | None = None,
        rename: Mapping[Any, Any] | None = None,
        empty: str | None = None,
    ) -> None:
        super().__init__(
            label, labels, scheme, unit=unit, offsets=offsets, rename=rename, empty=empty
        )
        self.crf = check_flag("crf", crf)

    def options(self) -> dict[str, Any]:
        return {**super().options(), "crf": self.crf}

    def settle(self) -> None:
        super().settle()
        if self.scheme == "plain":
            self.metric, self.label_unit = "accuracy", "words"
            self.boldness_of = "the words have one tag"
        else:
            self.gives_scores = True

    @property
    def output_attrs(self) -> Attrs:
        count = len(self.labels)
        transitions = {"transitions": Attr((count, count))} if self.crf else {}
        return {"logits": Attr((BATCH, TOKENS, count)), **transitions}

    def decode(self, outputs: Sequence[Arrays], example: Example) -> Prediction:
        tags, entities, scores_at = self._tag(outputs, example)
        text, scores = example.text, scores_at(fitted_temperature(self.calibration))
        spans = [
            {"label": kind, "start": start, "end": end, "text": text[start:end], "score": score}
            for (kind, start, end), score in zip(entities, scores, strict=True)
        ]
        return {"tokens": list(example.words), "tags": tags, "spans": spans}

    def readout(self) -> Readout:
        note = (
            "The library tags each token by itself. palm takes the best sequence of tags that the "
            f"scheme ({self.scheme}) allows and scores whole entities, so its scores differ, and "
            "so do its tags where the best ones break the scheme."
        )
        notes = [note] if self._grammar else []
        return Readout(
            self.labels, 1 / fitted_temperature(self.calibration), squash="softmax", notes=notes
        )

    def calibrate(self, dev: Sequence[DevRow]) -> list[str]:
        self.calibration = {}
        tagged = [(row.gold, *self._tag(row.outputs, row.example)[1:]) for row in dev]
        rows = spread([row for row in tagged if row[1]], _CALIBRATION_ROWS)
        if not rows:
            return [
                "finds no entity on dev, so its scores are uncalibrated." if dev else UNCALIBRATED
            ]
        found = [(gold, entity) for gold, entities, _ in rows for entity in entities]
        judged = np.array([gold.judges(*entity[1:]) for gold, entity in found])
        right = np.array([entity in gold.spans for gold, entity in found])[judged]

        def scores_at(temperature: float) -> np.ndarray:
            return np.array([score for *_, at in rows for score in at(temperature)])[judged]

        temperature = fit_temperature(scores_at, right.tolist())
        self.calibration = {"temperature": temperature}
        return []

    def answer_scores(self, answer: Prediction) -> list[float]:
        return [span["score"] for span in answer.get("spans", ()) if "score" in span]

    def pair_scores(self, gold: Tagging, answer: Prediction) -> Iterator[Judged]:
        for span in gold.judged_spans(answer):
            if "score" in span:
                yield span["score"], (span["label"], span["start"], span["end"]) in gold.spans

    def baseline_answers(self, golds: Sequence[Tagging]) -> list[Prediction]:
        counts = Counter(tag for gold in golds for tag in gold.tags if tag != UNKNOWN)
        commonest = max(counts, key=counts.__getitem__, default="O")
        return [{"tags": [commonest] * len(gold.tags), "spans": []} for gold in golds]

    def score(
        self, golds: Sequence[Tagging], predictions: Sequence[Prediction]
    ) -> dict[str, float]:
        return metrics(golds, predictions, plain=self.scheme == "plain")

    def boldness(self, answers: Sequence[Prediction]) -> float:
        tags = [tag for answer in answers for tag in answer["tags"]]
        if self.scheme == "plain":
            return share(max(Counter(tags).values(), default=0), len(tags))
        return share(len(tags) - tags.count(OUTSIDE), len(tags))

    def pair_labels(self, gold: Tagging, answer: Prediction) -> Iterator[LabelPair]:
        return label_pairs(gold, answer, plain=self.scheme == "plain")

    def find_mistakes(
        self, gold: Tagging, answer: Prediction, example: Example, reader: Reader
    ) -> Iterator[Mistake]:
        return mistakes(gold, answer, example, plain=self.scheme == "plain")

    def sample_rows(self, texts: Sequence[str]) -> list[dict[str, Any]]:
        if self.labels:
            raise PalmError("check_head cannot make rows for a given set of tags. Give some.")

        def tags(text: str) -> list[Any]:
            if self.scheme == "plain":
                return ["short" if len(word) < 4 else "long" for word in text.split()]
            return [[0, text.rindex(" "), "quality"]]

        return [{"text": text, self.column: tags(text)} for text in texts]

    def _tag(
        self, outputs: Sequence[Arrays], example: Example
    ) -> tuple[list[str], list[Entity], Callable[[float], list[float]]]:
        """The best tags, their entities in characters, and the entities' scores by temperature."""
        if not example.words:
            return [], [], lambda _: []
        windows = zip(example.windows, outputs, strict=True)
        scores = np.concatenate([out["logits"][window.word_starts] for window, out in windows])
        between = transitions = outputs[0]["transitions"] if self.crf else None
        if self._grammar:
            scores[0] += self._grammar.first
            scores[-1] += self._grammar.last
            between = self._grammar.between if between is None else between + self._grammar.between
        path = scores.argmax(axis=1).tolist() if between is None else best_path(scores, between)
        tags = [self.labels[index] for index in path]
        if not self._grammar:
            return tags, [], lambda _: []
        entities = read_entities(tags)
        scores_at = partial(entity_scores, entities, scores, transitions, self._grammar)
        return tags, in_characters(entities, example), scores_at

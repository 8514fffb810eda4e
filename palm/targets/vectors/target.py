"""A vector for each text, learned and judged by which texts belong together."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle
from statistics import fmean
from typing import Any, Literal, NamedTuple

import numpy as np

from palm.attrs import BATCH, IGNORE, Arrays, Attr, Attrs
from palm.data.example import Example, Window
from palm.data.row import Row, fold
from palm.errors import PalmError
from palm.readers.encodings.text import ApartEncoding, TextEncoding
from palm.readers.reader import Reader
from palm.targets.metrics import pearson, ranks, share
from palm.targets.mistakes import LabelPair, Mistake, texts_of
from palm.targets.pooling import WindowPooling
from palm.targets.spelling import is_missing, read_number, shown
from palm.targets.target import Prediction
from palm.targets.vectors.neighbours import Query, search
from palm.targets.vocabulary import Vocabulary

_SCORE_COLUMN = re.compile(
    r"(.*_)?(labels?|scores?|sim|similar(ity)?|relevan(t|ce)|related(ness)?|duplicate|match"
    r"|paraphrase|rating|target|quality)"
)


class Gold(NamedTuple):
    identities: list[int]
    """Of the row's one or two texts."""
    value: Any
    """A text's class, a pair's score, or the second text of a pair that belongs together."""


class Vectors(Vocabulary):
    """Learns from texts with a class, pairs with a score, or pairs that belong together.

    Args:
        label: The column of the class or the score. By default `label`, which pairs may lack.
    """

    pooling = WindowPooling("vectors", signed=True, unit=True)
    relates_rows = True
    label_unit: str | None = None
    hub_task = "sentence-similarity"

    def __init__(
        self,
        label: str | None = None,
        labels: Sequence[Any] | None = None,
        *,
        rename: Mapping[Any, Any] | None = None,
    ) -> None:
        super().__init__(label or "label", labels, rename=rename)
        self._named = label
        self._scores: set[float] = set()
        self.expect_texts(pair=False)

    def options(self) -> dict[str, Any]:
        return super().options() | {"label": self._named}

    def expect_texts(self, *, pair: bool) -> None:
        if pair and (self.labels or self._renaming.names):
            raise PalmError(
                "An embed head has `labels` or `rename`, which are for texts with a class, but its "
                "task reads pairs. Remove those keys, or `reader.text_pair`."
            )
        self.encoding = ApartEncoding if pair else TextEncoding
        self.label = self._named if pair else self.column
        self._describe()

    @property
    def kind(self) -> Literal["classes", "scores", "pairs"]:
        return "classes" if self.encoding is TextEncoding else "scores" if self.label else "pairs"

    @property
    def label_attrs(self) -> Attrs:
        name = {"classes": "labels", "scores": "scores", "pairs": "identities"}[self.kind]
        return {name: Attr((BATCH,), "float32" if self.kind == "scores" else "int64")}

    @property
    def output_attrs(self) -> Attrs:
        return {"vectors": Attr((BATCH, -1))}

    def key_to_read(self, column: str) -> str | None:
        is_score = self.kind == "pairs" and _SCORE_COLUMN.fullmatch(fold(column))
        return "the head's `label: {}`" if is_score else None

    def observe(self, row: Row) -> None:
        if self.kind == "pairs" and not is_missing(row.value(self.column)):
            self.label = self._named = self.column
            self._describe()
        if self.kind == "classes" and (name := self._read_class(row)) is not None:
            self._learn((name,), row)
        elif self.kind == "scores" and len(self._scores) < 2:
            self._scores |= {score for score in [self._read_score(row)] if score is not None}

    def settle(self) -> None:
        if len(self._scores) == 1:
            raise PalmError(
                f"every training score in {self.column!r} is {min(self._scores):g}, so there is no "
                "order to learn. If all the pairs belong together, remove that column."
            )
        if self.counts and not self.labels and max(self.counts.values()) == 1:
            raise PalmError(
                f"no two training rows have the same class in {self.column!r}. If it holds scores "
                "of pairs, name the second text with `reader.text_pair`; if these are the classes, "
                "list them as `labels`."
            )
        # With no training rows it needs no classes, as those of any file can be scored.
        if self.counts or (self.earlier and self.kind == "classes"):
            super().settle()

    def gold(self, example: Example) -> Gold | None:
        row, texts = example.row, [example.windows[text] for text in example.texts]
        value: str | float | None = None
        if self.kind == "classes":
            value, texts = self._read_class(row), texts[:1]
        elif len(texts) == 2:
            value = self._read_score(row) if self.label else example.text_pair
        return None if value is None else Gold([*map(_identity, texts)], value)

    def encode(self, gold: Gold, example: Example) -> list[Arrays]:
        if self.kind == "classes":
            return [{"labels": np.array(self.ids.get(gold.value, IGNORE), np.int64)}]
        if self.kind == "scores":
            return [{"scores": np.array(gold.value, np.float32)}]
        return [{"identities": np.array(identity, np.int64)} for identity in gold.identities]

    def decode(self, outputs: Sequence[Arrays], example: Example) -> Prediction:
        answer: Prediction = {"vector": outputs[0]["vectors"].tolist()}
        if self.kind != "classes" and len(outputs) == 2:
            first, second = (window["vectors"] for window in outputs)
            similarity = min(max(float(first @ second), -1.0), 1.0)
            answer |= {"pair_vector": second.tolist(), "similarity": similarity}
        return answer

    def for_scoring(self, prediction: Prediction) -> Prediction:
        if self.kind == "scores":
            return {"similarity": prediction["similarity"]}
        return {key: np.array(value, np.float32) for key, value in prediction.items()}

    def relate(self, golds: Sequence[Gold], answers: Sequence[Prediction]) -> list[Prediction]:
        if self.kind != "scores":
            return self._search(golds, answers)
        # A cosine stands for the gold score that has the same place in the order.
        cosines = [answer["similarity"] for answer in answers]
        scores = np.sort([gold.value for gold in golds])[np.argsort(np.argsort(cosines))].tolist()
        return [{"similarity": c, "as_score": s} for c, s in zip(cosines, scores, strict=True)]

    def baseline_answers(self, golds: Sequence[Gold]) -> list[Prediction]:
        return [{"similarity": 0.0}] * len(golds)

    def score(self, golds: Sequence[Gold], predictions: Sequence[Prediction]) -> dict[str, float]:
        if self.kind == "scores":
            wanted = np.array([gold.value for gold in golds], np.float64)
            given = np.array([answer["similarity"] for answer in predictions], np.float64)
            spearman = pearson(ranks(wanted), ranks(given))
            return {"spearman": spearman, "pearson": pearson(wanted, given)}
        found = [answer["rank"] for answer in predictions if answer]
        scores = {
            "recall_at_1": share(found.count(1), len(found)),
            "mrr": fmean(1 / rank for rank in found) if found else 0.0,
        }
        return scores | ({"searched": len(found) / len(golds)} if self.kind == "classes" else {})

    def pair_labels(self, gold: Gold, answer: Prediction) -> Iterator[LabelPair]:
        if self.kind == "classes" and answer:
            yield gold.value, gold.value if answer["rank"] == 1 else answer["nearest"]

    def pair_values(self, gold: Gold, answer: Prediction) -> Iterator[tuple[float, float]]:
        if self.kind == "scores":
            yield gold.value, answer["similarity"]

    def find_mistakes(
        self, gold: Gold, answer: Prediction, example: Example, reader: Reader
    ) -> Iterator[Mistake]:
        if self.kind == "scores" and (error := abs(answer["as_score"] - gold.value)):
            sides = [f"{gold.value:g}"], [f"{answer['as_score']:g}"]
            yield Mistake(error, texts_of(example, reader), *sides)
        elif answer.get("rank", 1) > 1:
            text = texts_of(example, reader)[:1]
            yield Mistake(answer["margin"], text, [gold.value], [answer["nearest"]])

    def sample_rows(self, texts: Sequence[str]) -> list[dict[str, Any]]:
        names = cycle(self.labels or "123")
        return [{"text": text, self.column: next(names)} for text in texts]

    def _search(self, golds: Sequence[Gold], answers: Sequence[Prediction]) -> list[Prediction]:
        """Each text is sought among the other texts; a pair's first among the second ones."""
        side = "vector" if self.kind == "classes" else "pair_vector"
        groups = [gold.value if self.kind == "classes" else gold.identities[0] for gold in golds]
        rows: dict[int, int] = {}
        for row, gold in enumerate(golds):
            rows.setdefault(gold.identities[-1], row)
        place = {identity: at for at, identity in enumerate(rows)}
        members = defaultdict(list)
        for group, gold in zip(groups, golds, strict=True):
            members[group].append(place[gold.identities[-1]])
        wanted = {group: np.unique(places) for group, places in members.items()}

        def query(group: Any, gold: Gold, answer: Prediction) -> Query:
            itself = place.get(gold.identities[0], -1)
            partners = wanted[group]
            partners = partners[partners != itself] if self.kind == "classes" else partners
            return Query(np.asarray(answer["vector"], np.float32), partners, itself)

        values = [golds[row].value for row in rows.values()]
        candidates = np.array([answers[row][side] for row in rows.values()], np.float32)
        return [
            {"rank": found.rank, "nearest": values[found.nearest], "margin": found.margin}
            if found
            else {}
            for found in search(map(query, groups, golds, answers), candidates)
        ]

    def _describe(self) -> None:
        self.metric = "spearman" if self.kind == "scores" else "recall_at_1"
        self.mistake_size = "error" if self.kind == "scores" else "margin"
        self.baseline_rule = "calling all pairs alike" if self.kind == "scores" else None
        self.label_unit = "rows" if self.kind == "classes" else None

    def _too_many(self, amount: str) -> str:
        return (
            f"{self.column!r} has {amount}, such as {shown(next(iter(self.counts)))}. Write so "
            "many classes as pairs of texts that belong together, or list them as `labels`."
        )

    def _read_class(self, row: Row) -> str | None:
        value = row.value(self.column)
        return None if is_missing(value) else self._renamed(self._spell(value, row), row)

    def _read_score(self, row: Row) -> float | None:
        try:
            return read_number(row, self.column)
        except PalmError as error:
            raise PalmError(
                f"{error} An embed head takes a pair's label as a score, higher for texts that "
                "are more alike, such as 1 and 0."
            ) from None


def _identity(windows: Sequence[Window]) -> int:
    """The same for texts that the encoder cannot tell apart, and never IGNORE."""
    ids = [token for window in windows for token in window.ids]
    digest = hashlib.blake2b(np.array(ids, "<i4").tobytes(), digest_size=7).digest()
    return int.from_bytes(digest, "little")

"""Which of two texts goes better with a third."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from palm.attrs import BATCH, IGNORE, Arrays, Attr, Attrs
from palm.data.example import Example
from palm.readers.encodings.text import PairwiseEncoding
from palm.readers.reader import Reader
from palm.targets.metrics import sigmoid
from palm.targets.mistakes import Mistake, cell_of, texts_of
from palm.targets.pairs import OUTPUTS
from palm.targets.pooling import WindowPooling
from palm.targets.readout import Readout
from palm.targets.target import Prediction, Target


class Preferences(Target):
    """`label` is the column of the worse text. The better pair is labelled 1, and the next 0."""

    encoding = PairwiseEncoding
    pooling = WindowPooling("logits")
    compares_vectors = True
    hub_task = "text-ranking"
    baseline_rule = "tossing a coin"
    mistake_size = "margin"

    def __init__(self, label: str = "text_b_neg") -> None:
        super().__init__(label)

    @property
    def label_attrs(self) -> Attrs:
        return {"labels": Attr((BATCH,), "int64")}

    @property
    def output_attrs(self) -> Attrs:
        return OUTPUTS if self.bi_encoder else {"logits": Attr((BATCH,))}

    def gold(self, example: Example) -> bool | None:
        texts, half = example.texts, 1 + self.bi_encoder
        if len(texts) < 2 * half:
            return None
        if example.windows[: texts[half].start] == example.windows[texts[half].start :]:
            example.row.note("rows whose better and worse text give the same tokens")
        return True

    def encode(self, gold: bool, example: Example) -> list[Arrays]:
        # A bi-encoder's pair has its label at the first of its two texts.
        labels = (1, IGNORE, 0) if self.bi_encoder else (1, 0)
        return [{"labels": np.array(label, np.int64)} for label in labels]

    def decode(self, outputs: Sequence[Arrays], example: Example) -> Prediction:
        scores = [float(sigmoid(window["logits"])) for window in outputs]
        return dict(zip(("score", "negative_score"), scores, strict=False))

    def readout(self) -> Readout:
        return Readout(["score"], squash="sigmoid")

    def baseline_answers(self, golds: Sequence[Any]) -> list[Prediction]:
        return [{"score": at % 2, "negative_score": 0.5} for at in range(len(golds))]

    def score(self, golds: Sequence[Any], predictions: Sequence[Prediction]) -> dict[str, float]:
        right = sum(answer["score"] > answer["negative_score"] for answer in predictions)
        return {"accuracy": right / len(predictions)}

    def find_mistakes(
        self, gold: bool, answer: Prediction, example: Example, reader: Reader
    ) -> Iterator[Mistake]:
        if (margin := answer["negative_score"] - answer["score"]) >= 0:
            query, *better = texts_of(example, reader)
            yield Mistake(margin, [query], better, cell_of(example, self.label))

    def sample_rows(self, texts: Sequence[str]) -> list[dict[str, Any]]:
        words = [text.split() for text in texts]
        return [
            {"text": text, "text_pair": words[at][0], str(self.label): words[at - 1][-1]}
            for at, text in enumerate(texts)
        ]

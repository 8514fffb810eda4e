"""One number for each text or pair of texts."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from palm.attrs import BATCH, Arrays, Attr, Attrs
from palm.data.example import Example
from palm.data.row import Row
from palm.errors import PalmError
from palm.readers.reader import Reader
from palm.targets.metrics import pearson, ranks
from palm.targets.mistakes import Mistake, texts_of
from palm.targets.options import check_number
from palm.targets.pairs import OUTPUTS
from palm.targets.pooling import WindowPooling
from palm.targets.readout import Readout
from palm.targets.spelling import read_number
from palm.targets.target import Prediction, Target
from palm.targets.teaching import ValueTeaching


class Values(Target):
    """A head learns `(value - mean) / scale`, so one learning rate suits values of any size.

    Unless given, `mean` and `scale` are the training values' mean and standard deviation.
    """

    pooling = WindowPooling("values", signed=True)
    metric = "pearson"
    compares_vectors = True
    hub_task = "text-classification"
    baseline_rule = "always answering the mean"
    teaching = ValueTeaching
    mistake_size = "error"
    boldness_of = "its values lie over two deviations from the mean"

    def __init__(
        self, label: str = "label", *, mean: float | None = None, scale: float | None = None
    ) -> None:
        super().__init__(label)
        self.column = label
        if (mean is None) != (scale is None):
            raise PalmError("Give both `mean` and `scale`, or neither.")
        self._settled = scale is not None
        self.mean = 0.0 if mean is None else check_number("mean", mean)
        self.scale = 1.0
        if scale is not None:
            self.scale = check_number("scale", scale, "a number above 0", lambda value: value > 0)
        self._count, self._squares = 0, 0.0

    def options(self) -> dict[str, Any]:
        settled = {"mean": self.mean, "scale": self.scale} if self._settled else {}
        return {**super().options(), **settled}

    @property
    def label_attrs(self) -> Attrs:
        return {"labels": Attr((BATCH,))}

    @property
    def output_attrs(self) -> Attrs:
        return OUTPUTS if self.bi_encoder else {"values": Attr((BATCH,))}

    def observe(self, row: Row) -> None:
        if not self._settled and (value := read_number(row, self.column)) is not None:
            # Welford's method, which keeps a small spread around a large mean.
            self._count += 1
            step = value - self.mean
            self.mean += step / self._count
            self._squares += step * (value - self.mean)

    def settle(self) -> None:
        if self._count and not self._settled:
            if not self._squares:
                raise PalmError(
                    f"every training value in {self.column!r} is {self.mean:g}, so there is "
                    "nothing to learn. Add other rows, or name another column as `label`."
                )
            self.scale = math.sqrt(self._squares / self._count)
        self._settled = True

    def gold(self, example: Example) -> float | None:
        return read_number(example.row, self.column)

    def encode(self, gold: float, example: Example) -> list[Arrays]:
        return [{"labels": np.array((gold - self.mean) / self.scale, np.float32)}]

    def decode(self, outputs: Sequence[Arrays], example: Example) -> Prediction:
        return {"value": float(outputs[0]["values"]) * self.scale + self.mean}

    def readout(self) -> Readout:
        return Readout(["value"], self.scale, self.mean, problem="regression")

    def baseline_answers(self, golds: Sequence[float]) -> list[Prediction]:
        return [{"value": fmean(golds)}] * len(golds)

    def score(self, golds: Sequence[float], predictions: Sequence[Prediction]) -> dict[str, float]:
        wanted = np.array(golds, np.float64)
        given = np.array([prediction["value"] for prediction in predictions], np.float64)
        return {
            "pearson": pearson(wanted, given),
            "spearman": pearson(ranks(wanted), ranks(given)),
            "rmse": math.sqrt(np.mean((wanted - given) ** 2)),
        }

    def boldness(self, answers: Sequence[Prediction]) -> float:
        return fmean(abs(answer["value"] - self.mean) > 2 * self.scale for answer in answers)

    def pair_values(self, gold: float, answer: Prediction) -> Iterator[tuple[float, float]]:
        yield gold, answer["value"]

    def find_mistakes(
        self, gold: float, answer: Prediction, example: Example, reader: Reader
    ) -> Iterator[Mistake]:
        if error := abs(answer["value"] - gold):
            yield Mistake(
                error, texts_of(example, reader), [f"{gold:g}"], [f"{answer['value']:.4g}"]
            )

    def sample_rows(self, texts: Sequence[str]) -> list[dict[str, Any]]:
        return [{"text": text, self.column: index} for index, text in enumerate(texts)]

"""The contract for one kind of annotation."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from palm.attrs import Arrays, Attrs
from palm.data.example import Example
from palm.data.row import Row
from palm.errors import PalmError
from palm.plugins import Component
from palm.readers.encodings.encoding import Encoding
from palm.readers.encodings.text import TextEncoding
from palm.readers.reader import Reader
from palm.readers.tokenizers.tokenizer import Tokenizer
from palm.targets.confidence import DevRow, Judged
from palm.targets.mistakes import LabelPair, Mistake
from palm.targets.readout import Readout
from palm.targets.teaching import Teaching

Prediction = dict[str, Any]


class Target(Component, ABC):
    """Owns one head's labels: reads them from rows, encodes them, decodes outputs and scores.

    It is NumPy alone and keeps no results, so that a bundle is served without Paddle and from
    several threads.
    """

    encoding: type[Encoding] | str = TextEncoding
    """How the reader must encode rows: a class, or the name of a built-in one."""
    metric = "accuracy"
    """The score that chooses the best model unless the job names another."""
    hub_task = "other"
    """What the Hugging Face Hub calls its kind of task, for a model card."""
    paired = False
    """Whether it is about two texts, so that the reader must find a second."""
    relates_rows = False
    """Whether a row is judged beside all the others of its file, which `relate` does."""
    tokenizer: Tokenizer
    """Set when a reader takes this target on."""
    teaching: type[Teaching] | None = None
    """How it learns from a saved model's head, if it can."""
    label_unit: str | None = None
    """What `pair_labels` counts, such as "rows". With it, a report scores each label."""
    exclusive_labels = True
    """Whether one label is given in place of another, so that a report shows confusions."""
    mistake_size: str | None = None
    """What `find_mistakes` measures, such as "confidence". With it, a report lists the worst."""
    gives_scores = False
    """Whether answers have probabilities, which `pair_scores` lists and `calibrate` fits."""
    calibration: Mapping[str, Any] = {}
    """What `calibrate` fitted, as JSON values. It is saved beside the options, not among them."""
    uncalibrated: Mapping[str, Any] = {}
    """What options that are None stand for in a run that does not calibrate."""

    file_keys = frozenset({"label", "offsets", "rename"})
    """The options that say how its own data is written, so that no other head takes them over."""
    label_sets: tuple[str, ...] = ("labels",)
    """The options that list labels, which a kept head keeps and may add to."""

    boldness_of: str | None = None
    """What `boldness` is a share of. With it, a run watches the head on other tasks' text."""

    def __init__(self, label: str | None = "label") -> None:
        self.label = label
        """The column that holds the annotation, or None if the target needs none."""

    def options(self) -> dict[str, Any]:
        return {**super().options(), "label": self.label}

    @property
    @abstractmethod
    def label_attrs(self) -> Attrs:
        """The arrays that `encode` gives, as a head's loss sees them in a batch."""

    @property
    @abstractmethod
    def output_attrs(self) -> Attrs:
        """The outputs that `decode` reads. One with no batch axis is the same for every window."""

    def expect_texts(self, *, pair: bool) -> None:
        """Learn whether the reader names a second text, before it asks for the `encoding`."""
        return

    def observe(self, row: Row) -> None:
        """See a training row before any is encoded, to learn the label set."""
        return

    def settle(self) -> None:
        """Fix the label set once all training rows are observed. A second call changes nothing."""
        return

    @abstractmethod
    def gold(self, example: Example) -> Any:
        """The row's annotation, checked and in the form that `score` takes; None if it has none.

        A label outside the label set is kept, so that it counts as a miss, and noted on the row.
        """

    @abstractmethod
    def encode(self, gold: Any, example: Example) -> list[Arrays]:
        """The label arrays of the first windows, without the batch axis. Gold is never None.

        Windows left out, and rows with no annotation, are filled with IGNORE or NaN.
        """

    @abstractmethod
    def decode(self, outputs: Sequence[Arrays], example: Example) -> Prediction:
        """The JSON answer for a row, from the outputs of each window, cut to its length."""

    @abstractmethod
    def score(self, golds: Sequence[Any], predictions: Sequence[Prediction]) -> dict[str, float]:
        """Metrics over at least one annotated row."""

    def rank(self, outputs: Sequence[Arrays], example: Example) -> list[Prediction] | None:
        """Every `label` with its `score`, the best first; None if answers are not of that kind."""
        return None

    def readout(self) -> Readout:
        """What `decode` does, for another library. By default it gives the outputs as they are."""
        return Readout()

    def for_scoring(self, prediction: Prediction) -> Prediction:
        """The part of an answer that its metrics need, which is kept for every row."""
        return prediction

    def relate(self, golds: Sequence[Any], answers: Sequence[Prediction]) -> list[Prediction]:
        """What stands for each of a whole file's answers in `score` and in a report."""
        raise NotImplementedError(f"{type(self).__name__} must define relate(golds, answers)")

    def lower_is_better(self, metric: str) -> bool:
        """Which way one of this target's metrics improves."""
        return metric in ("rmse", "mae", "mse", "loss", "error", "perplexity", "calibration_error")

    def calibrate(self, dev: Sequence[DevRow]) -> list[str]:
        """Set `calibration` anew from these rows, which may be none, and give any warnings.

        Each warning finishes a sentence that begins with the head.
        """
        return []

    @property
    def _fitted_temperature(self) -> float:
        """What logits are divided by, to give scores."""
        return float(self.calibration.get("temperature", 1.0))

    @property
    def unfitted(self) -> str | None:
        """An option that can do nothing until it is fitted on dev rows."""
        return None

    def pair_scores(self, gold: Any, answer: Prediction) -> Iterable[Judged]:
        """Each of an answer's scores beside whether what it stands for is right."""
        return ()

    def answer_scores(self, answer: Prediction) -> Iterable[float]:
        """The scores of what an answer gives, which need no gold. A server watches their mean."""
        return [answer["score"]] if isinstance(answer.get("score"), int | float) else ()

    def is_abstention(self, answer: Prediction) -> bool:
        """Whether the head declines to answer."""
        return answer.get("abstain") is True

    def boldness(self, answers: Sequence[Prediction]) -> float:
        """A share that grows as a head goes wild, and needs no gold."""
        raise NotImplementedError(f"{type(self).__name__} must define boldness(answers)")

    def knows_any(self, golds: Sequence[Any]) -> bool:
        """False if these annotations must be another head's, under the same column name."""
        return True

    def pair_labels(self, gold: Any, answer: Prediction) -> Iterable[LabelPair]:
        """Each of a row's gold labels beside the predicted one."""
        return ()

    def pair_values(self, gold: Any, answer: Prediction) -> Iterable[tuple[float, float]]:
        """Each of a row's gold numbers beside the predicted one, for a report to plot."""
        return ()

    def find_mistakes(
        self, gold: Any, answer: Prediction, example: Example, reader: Reader
    ) -> Iterable[Mistake]:
        """What is wrong in a row's answer."""
        return ()

    def sample_rows(self, texts: Sequence[str]) -> list[dict[str, Any]]:
        """Rows for `check_head` to learn by heart, made up from texts of two words or more."""
        raise PalmError(f"check_head cannot make rows for {type(self).__name__}. Give some.")

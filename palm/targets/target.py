"""The contract for one kind of annotation."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from palm.attrs import TOKENS, Arrays, Attrs
from palm.data.example import Example
from palm.data.row import Row
from palm.plugins import Component
from palm.readers.encodings.encoding import Encoding
from palm.readers.encodings.text import TextEncoding
from palm.readers.tokenizers.tokenizer import Tokenizer
from palm.targets.merging import Merge
from palm.targets.pairs import POOLING
from palm.targets.pooling import WindowPooling

Prediction = dict[str, Any]


class Target(Component, ABC):
    """Owns one head's labels: reads them from rows, encodes them, decodes outputs and scores.

    It is NumPy alone and keeps no results, so that a bundle is served without Paddle and from
    several threads. `protocols` has the parts that are optional.
    """

    encoding: type[Encoding] | str = TextEncoding
    """How the reader must encode rows: a class, or the name of a built-in one."""
    pooling: WindowPooling | None = None
    """How a text's windows give it one output. Without it, the `text` encoding cuts a long text."""
    metric = "accuracy"
    """The score that chooses the best model unless the job names another."""
    paired = False
    """Whether it is about two texts, so that the reader must find a second."""
    compares_vectors = False
    """Whether it can be a bi-encoder's, whose outputs are `pairs.OUTPUTS`."""
    bi_encoder = False
    """Whether it is one. Its reader sets it."""
    tokenizer: Tokenizer
    """Set when a reader takes this target on."""
    calibration: Mapping[str, Any] = {}
    """What was fitted on dev rows, as JSON values. It is saved apart from the options."""
    merges: Mapping[str, Merge] = {}
    """By label set, those of a kept head's labels that have become one. It is saved likewise."""

    file_keys = frozenset({"label", "offsets", "rename"})
    """The options that say how its own data is written, so that no other head takes them over."""
    label_sets: tuple[str, ...] = ("labels",)
    """The options that list labels, which a kept head keeps and may add to."""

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

    @property
    def window_pooling(self) -> WindowPooling | None:
        """`pooling`, unless a subclass has turned to words or to other outputs."""
        if self.bi_encoder:
            return POOLING
        encoding = TextEncoding if self.encoding in ("text", "pairwise") else self.encoding
        if not (self.pooling and isinstance(encoding, type) and issubclass(encoding, TextEncoding)):
            return None
        output = self.output_attrs.get(self.pooling.output)
        return self.pooling if output and TOKENS not in output.shape else None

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

        Windows left out, and rows with no annotation, are filled with IGNORE or NaN. With
        `pooling`, here and in `decode`, each text counts as one window.
        """

    @abstractmethod
    def decode(self, outputs: Sequence[Arrays], example: Example) -> Prediction:
        """The JSON answer for a row, from the outputs of each window, cut to its length."""

    @abstractmethod
    def score(self, golds: Sequence[Any], predictions: Sequence[Prediction]) -> dict[str, float]:
        """Metrics over at least one annotated row."""

    def lower_is_better(self, metric: str) -> bool:
        """Which way one of this target's metrics improves."""
        return metric in ("rmse", "mae", "mse", "loss", "error", "perplexity", "calibration_error")

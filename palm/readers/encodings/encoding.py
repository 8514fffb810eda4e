"""What all encodings share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from palm.attrs import Arrays, Attrs
from palm.data.example import Example
from palm.data.row import Row
from palm.errors import PalmError
from palm.readers import cells
from palm.readers.cells import Text
from palm.readers.tokenizers.tokenizer import Tokenizer


class Client(Protocol):
    """What a reader knows of a head's target."""

    encoding: "type[Encoding] | str"
    label: str | None
    paired: bool
    compares_vectors: bool
    bi_encoder: bool
    tokenizer: Tokenizer

    @property
    def window_pooling(self) -> object: ...

    def expect_texts(self, *, pair: bool) -> None: ...


class Texts(NamedTuple):
    row: Row
    first: Text
    second: Text | None


class Encoding(ABC):
    """Turns the texts of rows into examples. It keeps no state, so threads may share it."""

    name: ClassVar[str] = ""
    """What a target may call a built-in encoding, in place of its class."""
    purpose: ClassVar[str]
    """Finishes the sentence "This task ..."."""
    takes: ClassVar[tuple[str, ...]] = ()
    """The reader's options that have an effect here, besides `text` and `max_length`."""
    alone: ClassVar[str] = ""
    """How it changes the input, if it does so in a way that no other kind of head can share."""
    default_length: ClassVar[int] = 128
    pair_columns: ClassVar[Sequence[str]] = cells.PAIR_COLUMNS
    needs_pair: ClassVar[bool] = False
    apart: ClassVar[bool] = False
    """Whether a second text has a window of its own, so that a row is answered without one too."""
    extras: ClassVar[Attrs] = {}
    hidden: ClassVar[tuple[str, ...]] = ()
    """Those `extras` that hold the ids of tokens taken out of the input, and IGNORE elsewhere."""
    together = 1
    """How many adjacent texts a training batch counts as one, and never parts."""
    pools = False
    """Whether heads on a whole text read all its windows. The reader sets it."""
    splits_pairs = False
    """Whether each text of a pair has its own windows, for a bi-encoder. The reader sets it."""

    def __init__(
        self, tokenizer: Tokenizer, targets: Mapping[str, Client], max_length: int
    ) -> None:
        self.tokenizer = tokenizer
        self.targets = targets
        self.max_length = max_length

    @abstractmethod
    def encode(self, texts: Sequence[Texts]) -> list[Example]: ...

    def can_train_on(self, example: Example) -> bool:
        """A training row for which this is false is counted as unlabelled and left out."""
        return self.together == 1 or len(example.texts) % self.together == 0

    def redraw(self, inputs: Arrays, windows: np.ndarray, *, seed: int, epoch: int) -> None:
        """Change a padded training batch in place. `windows` are its indices in the data set."""
        return

    def asked_by(self, target: Client) -> bool:
        """False for a sentence head that only joins this task."""
        return target.encoding in (type(self), self.name)

    def text_columns(self, row: Row) -> Sequence[str]:
        """The names under which to look for the text when the reader was given none."""
        return cells.TEXT_COLUMNS

    def check_stride(self, stride: int | None, room: int) -> None:
        if stride is not None and stride > room:
            raise PalmError(
                f"`reader.stride` is {stride}, but a window holds at most {room} tokens of text, "
                "so some would be skipped. Lower `stride`."
            )

    def note_windows(self, example: Example) -> None:
        """Link a text's windows for the heads that pool them, and count the row for any others."""
        if len(example.windows) > 1:
            for window in example.windows[1:]:
                window.continues = self.pools
            self.note_unread(
                example.row, [h for h, t in self.targets.items() if not self.asked_by(t)]
            )

    def note_unread(self, row: Row, heads: Iterable[str]) -> None:
        """Count a row of several windows for those of these heads that see only the first."""
        for head in heads:
            if not (self.pools and self.targets[head].window_pooling):
                row.note(f"rows cut to {self.max_length} tokens for the head {head!r}")

"""A row once it is tokenised: what readers make and targets read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from palm.data.row import Row

NO_OFFSET = (-1, -1)


@dataclass(slots=True)
class Window:
    """One sequence for the backbone, special tokens included and with no padding."""

    ids: list[int]
    types: list[int]
    first_word: int = 0
    word_starts: list[int] = field(default_factory=list)
    """Where the first piece is of each word that this window answers for, from `first_word` on.

    Windows overlap to give context, but every word of a row belongs to exactly one.
    """
    offsets: list[tuple[int, int]] = field(default_factory=list)
    """For a question: each token's characters in the passage, or NO_OFFSET outside it."""
    extra: dict[str, list[int]] = field(default_factory=dict)
    """Further inputs with a value per token, as the reader's `outputs` declare them."""
    context: tuple[Sequence[int], Sequence[int]] = ((), ())
    """Likewise the first pieces of its other words: before those it answers for, and after."""
    continues: bool = False
    """Whether it goes on with the text of the window before, so that their outputs are pooled."""

    @property
    def held_words(self) -> range:
        """The row's words that are in this window, context included."""
        before, after = map(len, self.context)
        return range(self.first_word - before, self.first_word + len(self.word_starts) + after)

    @property
    def held_starts(self) -> list[int]:
        """Where the first piece is of each of `held_words`."""
        return [*self.context[0], *self.word_starts, *self.context[1]]


@dataclass(slots=True)
class Example:
    """A row and its windows. There is always at least one."""

    row: Row
    windows: list[Window]
    text: str
    """What offsets refer to: the text, a question's passage, or words joined by spaces."""
    words: list[str] = field(default_factory=list)
    word_offsets: list[tuple[int, int]] = field(default_factory=list)
    fills: list[tuple[int, int]] = field(default_factory=list)
    """For masked text: the characters that each masked token stands on, in order."""
    length: int = 0
    """How many tokens, special ones included, the row would take if it were not cut or windowed."""
    text_pair: str = ""
    """The second text, where it has windows of its own."""

    @property
    def texts(self) -> list[slice]:
        """The places in `windows` of each text, or joined pair, that gets an output of its own."""
        starts = [at for at, window in enumerate(self.windows) if not window.continues]
        return [slice(start, end) for start, end in pairwise([*starts, len(self.windows)])]

    @property
    def text_windows(self) -> list[Window]:
        """Those that a head on the row's first text reads."""
        return self.windows[self.texts[0]]


@dataclass
class CutExample(Example):
    """A row of which only the beginning was tokenised. Its `length` is found when it is read."""

    measure: Callable[[], int] = field(kw_only=True, compare=False, repr=False)

    def __post_init__(self) -> None:
        del self.length

    def __getattr__(self, name: str) -> int:
        if name != "length":
            raise AttributeError(name)
        self.length = self.measure()
        return self.length

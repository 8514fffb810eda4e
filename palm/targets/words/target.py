"""What targets that label a text's words have in common."""

from collections.abc import Mapping, Sequence
from typing import Any

from palm.data.example import Example
from palm.data.row import Row
from palm.errors import PalmError, suggest
from palm.readers.encodings.words import WordsEncoding
from palm.readers.splitting import UNITS
from palm.targets.empty_cells import EmptyCells
from palm.targets.schemes import Entity
from palm.targets.spelling import is_missing, unpacked
from palm.targets.vocabulary import Vocabulary
from palm.targets.words.character_spans import Span, place_spans
from palm.targets.words.offsets import COUNTS, Ruler


class WordLabels(Vocabulary):
    """All such targets of a task share one split of the text, which their data settles.

    Args:
        unit: What counts as a word: words, parts or characters. By default the spans decide.
        offsets: What spans count, as one of `COUNTS`. By default they decide.
        empty: Whether a row with no label is `negative` or `unlabelled`.
    """

    encoding = WordsEncoding
    hub_task = "token-classification"
    file_keys = Vocabulary.file_keys | {"empty"}

    def __init__(
        self,
        label: str = "label",
        labels: Sequence[Any] | None = None,
        *,
        unit: str | None = None,
        offsets: str | None = None,
        rename: Mapping[Any, Any] | None = None,
        empty: str | None = None,
    ) -> None:
        super().__init__(label, labels, rename=rename)
        for key, value, choices in (("unit", unit, UNITS), ("offsets", offsets, COUNTS)):
            if value is not None and value not in choices:
                raise PalmError(f"`{key}` is {value!r}. {suggest(value, choices)}")
        self.unit, self.offsets = unit, offsets
        self.empty_cells = EmptyCells(label, empty)

    def options(self) -> dict[str, Any]:
        found = {"unit": self.unit, "offsets": self.offsets, **self.empty_cells.options()}
        return super().options() | {key: value for key, value in found.items() if value}

    def settle(self) -> None:
        self.empty_cells.check()
        super().settle()

    @property
    def learns_from_spans(self) -> bool:
        """Whether any training row gave character spans, which `spans_of` then lists."""
        return False

    @property
    def needs_words(self) -> bool:
        """Whether any training row gave a label for each word."""
        return not self.learns_from_spans

    def spans_of(self, row: Row) -> list[Span]:
        return []

    def _items(self, row: Row, column: str | None = None) -> Sequence[Any] | None:
        """A cell as a list, or None if the row is not annotated."""
        value = unpacked(row.value(column)) if column else self.empty_cells.read(row)
        if is_missing(value):
            return None
        if isinstance(value, str):
            return value.split()
        return value if isinstance(value, list | tuple) else [value]

    def _place(self, spans: Sequence[Span], example: Example) -> list[Entity]:
        ruler = Ruler(example.text, example.row)
        return place_spans(spans, ruler, self.offsets or "characters", example.row)

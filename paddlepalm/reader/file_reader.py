"""What the five built-in readers share: palm reads and tokenises, and these lay out the batch."""

import logging
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from paddlepalm.bridge.arguments import choice, is_training, whole
from paddlepalm.bridge.declarations import Arrays, Declared, text_inputs
from paddlepalm.bridge.notices import no_effect
from paddlepalm.reader.base_reader import Reader
from paddlepalm.reader.vocabulary import Vocabulary
from palm.data.example import Window
from palm.data.row import Row, Source
from palm.errors import PalmError, suggest
from palm.readers import cells
from palm.readers.formats import read_rows
from palm.readers.reader import Reader as Padder

log = logging.getLogger(__name__)


class FileReader(Reader):
    """A subclass encodes rows as items, and gives a batch of those its arrays."""

    _always: tuple[str, ...] = ("token_ids",)
    """The encoder's inputs that are given even if no backbone asks for them."""

    def __init__(
        self,
        vocab_path: str | Path,
        max_len: int,
        tokenizer: str = "wordpiece",
        lang: str = "en",
        seed: int | None = None,
        do_lower_case: bool = False,
        phase: str = "train",
        dev_count: int = 1,
        print_prefix: str = "",
    ) -> None:
        super().__init__(phase)
        is_training(phase)
        language = choice("lang", str(lang).lower(), "en", "english", "cn", "chinese")
        self._chinese = language in ("cn", "chinese")
        self.seed = 0 if seed is None else whole("seed", seed, least=0)
        self.max_len = whole("max_len", max_len, least=5)
        self.vocabulary = Vocabulary.open(vocab_path, do_lower_case)
        if tokenizer != "wordpiece":
            no_effect("A reader's `tokenizer`", "The vocabulary decides.")
        if dev_count not in (0, 1):
            no_effect("A reader's `dev_count`", "Scripts train on one device.")
        self._print_prefix = print_prefix
        self._padder = Padder(self.vocabulary, max_length=self.max_len)
        self._items: list[Any] = []
        self._shuffle = False

    @property
    def for_training(self) -> bool:
        return is_training(self._phase)

    @property
    def outputs_attr(self) -> Declared:
        inputs = text_inputs()
        always = {name: inputs[name] for name in self._always}
        return self._get_registed_attrs(inputs) | always | self._own_outputs()

    @property
    def num_examples(self) -> int:
        if self._batch_size is None:
            raise PalmError(f"This {type(self).__name__} has no data. Call load_data first.")
        return len(self._items)

    def load_data(
        self,
        input_file: str | Path,
        batch_size: int,
        num_epochs: int | None = None,
        file_format: str = "tsv",
        shuffle_train: bool = True,
    ) -> None:
        """Training with no `num_epochs` never runs out of batches. Prediction is one pass."""
        batch_size = whole("batch_size", batch_size)
        epochs = None if num_epochs is None else whole("num_epochs", num_epochs)
        if file_format not in ("tsv", "csv", "json"):
            no_effect("`file_format`", "Each reader has one format.")
        source = Source(str(input_file))
        self._items = self._encode(self._read(source))
        for warning in source.warnings():
            log.warning(f"{self._print_prefix} {warning}".lstrip())
        if not self._items:
            raise PalmError(f"{input_file} has no rows that can be trained on.")
        self._batch_size, self._num_epochs = batch_size, epochs if self.for_training else 1
        self._shuffle = bool(shuffle_train) and self.for_training

    def clone(self, phase: str = "train") -> Any:
        """For another phase, the clone has no data until its own `load_data`."""
        twin = super().clone(phase)
        if twin.for_training != self.for_training:
            twin._items, twin._batch_size, twin._num_epochs = [], None, None
        return twin

    def check_fit(self, backbone: Any, head: Any) -> None:
        """Refuse now what would fail in some later batch."""
        shape, _ = backbone.outputs_attr.get("embedding_table", ([-1, -1], None))
        if 0 < shape[-2] < self.vocabulary.vocab_size:
            raise PalmError(
                f"The vocabulary has {self.vocabulary.vocab_size} tokens, but the backbone has "
                f"vectors for {shape[-2]}. Use the vocab.txt that came with its configuration."
            )

    def _iterator(self) -> Iterator[Arrays]:
        items, size, names = self._items, self._batch_size or 1, list(self.outputs_attr)
        rows = self.num_examples
        for epoch in count() if self._num_epochs is None else range(self._num_epochs):
            generator = np.random.default_rng([self.seed, epoch])
            order = generator.permutation(rows) if self._shuffle else np.arange(rows)
            for start in range(0, rows, size):
                chosen = order[start : start + size]
                arrays = self._batch([items[at] for at in chosen], chosen, epoch)
                yield {name: arrays[name] for name in names}

    def _own_outputs(self) -> Declared:
        raise NotImplementedError

    def _read(self, source: Source) -> list[Row]:
        expect = ("text_a", "text_b", "text_b_neg", "label")
        return list(read_rows(source, format="tsv", delimiter="\t", quoting=False, expect=expect))

    def _encode(self, rows: list[Row]) -> list[Any]:
        raise NotImplementedError

    def _batch(self, items: list[Any], places: np.ndarray, epoch: int) -> Arrays:
        raise NotImplementedError

    def _pad(self, windows: Sequence[Window], ending: str = "") -> Arrays:
        padded = self._padder.pad(windows)
        mask = padded["attention_mask"]
        arrays = {
            "token_ids": padded["input_ids"],
            "position_ids": np.arange(mask.shape[1], dtype=np.int64) * mask,
            "segment_ids": padded["token_type_ids"],
            "task_ids": np.zeros_like(mask),
            "input_mask": mask[..., None].astype(np.float32),
        }
        return {name + ending: array for name, array in arrays.items()}

    def _windows(self, rows: list[Row], second: str | None, *, squeeze: bool) -> list[Window]:
        """`text_a` of each row, and the column `second`. `squeeze` deletes their spaces."""

        def pieces(column: str) -> list[list[int]]:
            texts = (cells.as_string(cells.read_text(row, column_of(row, column))) for row in rows)
            return self.vocabulary.ids(text.replace(" ", "") if squeeze else text for text in texts)

        firsts, windows = pieces("text_a"), []
        seconds = pieces(second) if second else [[]] * len(rows)
        # A row whose second text is empty has one text, but the room of a pair.
        single, pair = self.vocabulary.single, self.vocabulary.pair
        room = self.max_len - (pair if second else single).size
        for row, first, other in zip(rows, firsts, seconds, strict=True):
            if len(first) + len(other) > room:
                row.note(f"rows cut to {self.max_len} tokens")
            # The longer text is cut, and on a tie the second: not quite palm's rule.
            kept = first[: max((room + 1) // 2, room - len(other))]
            windows.append(
                pair.fill(kept, other[: room - len(kept)]) if other else single.fill(kept)
            )
        return windows


def column_of(row: Row, name: str) -> str:
    column = row.column(name)
    if column is None:
        raise row.error(f"there is no column {name!r}. {suggest(name, row, noun='columns')}")
    return column

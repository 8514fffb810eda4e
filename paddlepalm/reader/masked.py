"""The reader of masked text."""

from pathlib import Path
from typing import Any

import numpy as np

from paddlepalm.bridge.declarations import Arrays, Declared, integers
from paddlepalm.reader.file_reader import FileReader
from palm.attrs import IGNORE
from palm.data.example import Window
from palm.data.row import Row
from palm.readers.encodings.masked import HIDDEN, MaskedEncoding


class MaskLMReader(FileReader):
    """A TSV file of `text_a` and perhaps `text_b`. Each epoch hides other tokens."""

    def load_data(
        self,
        input_file: str | Path,
        batch_size: int,
        num_epochs: int | None = None,
        file_format: str = "csv",
        shuffle_train: bool = True,
    ) -> None:
        self._masking = MaskedEncoding(self.vocabulary, {}, self.max_len)
        super().load_data(input_file, batch_size, num_epochs, file_format, shuffle_train)

    def _own_outputs(self) -> Declared:
        names = ("mask_pos", "mask_label") if self.for_training else ("mask_pos",)
        return {name: integers(1) for name in names}

    def _encode(self, rows: list[Row]) -> list[Window]:
        windows = self._windows(rows, rows[0].column("text_b"), squeeze=False)
        kept = []
        for row, window in zip(rows, windows, strict=True):
            if self.vocabulary.special_ids.issuperset(window.ids):
                row.note("rows with no token to mask, skipped")
            else:
                kept.append(window)
        return kept

    def _batch(self, items: list[Any], places: np.ndarray, epoch: int) -> Arrays:
        arrays = self._pad(items)
        inputs = {
            "input_ids": arrays["token_ids"],
            "attention_mask": arrays["input_mask"][..., 0],
            HIDDEN: np.full_like(arrays["token_ids"], IGNORE),
        }
        self._masking.redraw(inputs, places, seed=self.seed, epoch=epoch)
        hidden = inputs[HIDDEN].ravel()
        positions = np.flatnonzero(hidden != IGNORE).astype(np.int64)
        masked = {"mask_pos": positions, "mask_label": hidden[positions]}
        return arrays | masked | {"token_ids": inputs["input_ids"]}

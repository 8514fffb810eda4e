"""Readers of one text or a pair, with one label or a worse second text."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from paddlepalm.bridge.arguments import choice
from paddlepalm.bridge.declarations import Arrays, Declared, integers, text_inputs
from paddlepalm.reader.file_reader import FileReader, column_of
from palm.data.example import Window
from palm.data.row import Row
from palm.errors import PalmError
from palm.targets.spelling import shown, whole_number

_MAX_LABEL = 2**31


class _Item(NamedTuple):
    window: Window
    label: int | None = None
    negative: Window | None = None


class _SentenceReader(FileReader):
    _pairwise = False
    _needs_pair = False
    _highest = (0, "")
    """The highest label, and where it is."""

    def check_fit(self, backbone: Any, head: Any) -> None:
        super().check_fit(backbone, head)
        (label, place), classes = self._highest, getattr(head, "num_classes", None)
        if self.for_training and isinstance(classes, int) and 1 < classes <= label:
            raise PalmError(
                f"{place}: the label is {label}, but the head has {classes} classes, from 0 to "
                f"{classes - 1}. Raise its num_classes, or number the labels from 0."
            )

    def _own_outputs(self) -> Declared:
        if not self.for_training:
            return {}
        return text_inputs("_neg") if self._pairwise else {"label_ids": integers(1)}

    def _encode(self, rows: list[Row]) -> list[_Item]:
        second = "text_b" if self._needs_pair or rows[0].column("text_b") else None
        windows = self._windows(rows, second, squeeze=self._chinese)
        if not self.for_training:
            return [_Item(window) for window in windows]
        if self._pairwise:
            negatives = self._windows(rows, "text_b_neg", squeeze=self._chinese)
            return [_Item(w, None, worse) for w, worse in zip(windows, negatives, strict=True)]
        labels = [_label(row) for row in rows]
        highest = rows[labels.index(max(labels))]
        self._highest = max(labels), f"{highest.source.name}, line {highest.line}"
        return list(map(_Item, windows, labels))

    def _batch(self, items: list[Any], places: np.ndarray, epoch: int) -> Arrays:
        arrays = self._pad([item.window for item in items])
        if items[0].negative is not None:
            arrays |= self._pad([item.negative for item in items], "_neg")
        if items[0].label is not None:
            arrays["label_ids"] = np.array([item.label for item in items], np.int64)
        return arrays


class ClassifyReader(_SentenceReader):
    """A TSV file of `label`, `text_a` and perhaps `text_b`."""


class MatchReader(_SentenceReader):
    """A TSV file of `text_a`, `text_b` and `label`, or `text_b_neg` when pairwise."""

    _needs_pair = True

    def __init__(
        self,
        vocab_path: str | Path,
        max_len: int,
        tokenizer: str = "wordpiece",
        lang: str = "en",
        seed: int | None = None,
        do_lower_case: bool = False,
        learning_strategy: str = "pointwise",
        phase: str = "train",
        dev_count: int = 1,
        print_prefix: str = "",
    ) -> None:
        strategy = choice("learning_strategy", learning_strategy, "pointwise", "pairwise")
        super().__init__(
            vocab_path,
            max_len,
            tokenizer,
            lang,
            seed,
            do_lower_case,
            phase,
            dev_count,
            print_prefix,
        )
        self._pairwise = strategy == "pairwise"


def _label(row: Row) -> int:
    value = row[column_of(row, "label")]
    label = whole_number(value)
    if label is None or not 0 <= label < _MAX_LABEL:
        raise row.error(
            f"the label is {shown(value)}, but this reader takes whole numbers from 0. Number the "
            "labels, or train with a palm job, which takes names."
        )
    return label

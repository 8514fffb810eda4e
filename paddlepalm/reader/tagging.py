"""The reader of words and their tags."""

from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from paddlepalm.bridge.declarations import Arrays, Declared, integers
from paddlepalm.reader.file_reader import FileReader, column_of
from palm import hub
from palm.data.example import Window
from palm.data.row import Row
from palm.errors import PalmError


class _Item(NamedTuple):
    window: Window
    tags: list[int]


class SequenceLabelReader(FileReader):
    """A TSV file of `text_a` and `label`, whose items are separated by the byte 2.

    Every piece of a word has its tag. Special tokens and padding have the last tag.
    """

    _always = ("token_ids", "input_mask")

    def __init__(
        self,
        vocab_path: str | Path,
        max_len: int,
        label_map_config: str | Path,
        tokenizer: str = "wordpiece",
        lang: str = "en",
        seed: int | None = None,
        do_lower_case: bool = False,
        phase: str = "train",
        dev_count: int = 1,
        print_prefix: str = "",
    ) -> None:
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
        self.label_map = read_label_map(label_map_config)

    def check_fit(self, backbone: Any, head: Any) -> None:
        super().check_fit(backbone, head)
        needed = max(len(self.label_map), 1 + max(self.label_map.values()))
        classes = getattr(head, "num_classes", None)
        if self.for_training and isinstance(classes, int) and classes < needed:
            raise PalmError(f"The label map needs {needed} classes, but the head has {classes}.")

    def _own_outputs(self) -> Declared:
        return {"seq_lens": integers(1)} | ({"label_ids": integers(2)} if self.for_training else {})

    def _encode(self, rows: list[Row]) -> list[_Item]:
        sentences = [_items(row, "text_a") for row in rows]
        distinct = list(set(chain.from_iterable(sentences)))
        pieces = dict(zip(distinct, self.vocabulary.ids(f" {w}" for w in distinct), strict=True))
        template, items = self.vocabulary.single, []
        room = self.max_len - template.size
        for row, words in zip(rows, sentences, strict=True):
            ids = [piece for word in words for piece in pieces[word]]
            if len(ids) > room:
                row.note(f"rows cut to {self.max_len} tokens")
            tagged = zip(words, self._tags(row, words), strict=True) if self.for_training else ()
            tags = [tag for word, tag in tagged for _ in pieces[word]]
            items.append(_Item(template.fill(ids[:room]), tags[:room]))
        return items

    def _tags(self, row: Row, words: list[str]) -> list[int]:
        tags = _items(row, "label")
        if len(tags) != len(words):
            raise row.error(f"there are {len(words)} words but {len(tags)} tags. Fix the row.")
        if unknown := [tag for tag in tags if tag not in self.label_map]:
            if "O" not in self.label_map:
                raise row.error(f"the tag {unknown[0]!r} is not in the label map. Add it.")
            row.note("rows with a tag that is not in the label map, taken as O")
        return [self.label_map[tag if tag in self.label_map else "O"] for tag in tags]

    def _batch(self, items: list[Any], places: np.ndarray, epoch: int) -> Arrays:
        arrays = self._pad([item.window for item in items])
        labels = np.full_like(arrays["token_ids"], len(self.label_map) - 1)
        first = self.vocabulary.single.start()
        for row, item in zip(labels, items, strict=True):
            row[first : first + len(item.tags)] = item.tags
        lengths = np.array([len(item.window.ids) for item in items], np.int64)
        return arrays | {"label_ids": labels, "seq_lens": lengths}


def read_label_map(path: str | Path) -> dict[str, int]:
    label_map = hub.read_json(Path(path))
    if not label_map or any(type(index) is not int or index < 0 for index in label_map.values()):
        raise PalmError(f'{path} must map each tag to a number from 0, as in {{"B": 0, "O": 1}}.')
    return label_map


def _items(row: Row, name: str) -> list[str]:
    cell = row[column_of(row, name)]
    return cell if isinstance(cell, list) else [cell] if cell else []

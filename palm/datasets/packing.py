"""Encoding a stream of rows into the arrays that a data set holds, a chunk at a time."""

import gc
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from palm.attrs import Arrays
from palm.data.row import Row
from palm.datasets.arrays import Shelf
from palm.datasets.labels import note_unlabelled, shelve_labels
from palm.readers.reader import Reader
from palm.targets.target import Target

_CHUNK_ROWS = 1024
_CHUNK_CHARACTERS = 1 << 20


def pack(rows: Iterable[Row], reader: Reader, targets: Mapping[str, Target]) -> Arrays:
    shelf = Shelf()
    for chunk in _chunks(rows, reader):
        with _collector_paused():
            _shelve(shelf, chunk, reader, targets)
    return shelf.take()


def _shelve(shelf: Shelf, rows: list[Row], reader: Reader, targets: Mapping[str, Target]) -> None:
    examples = []
    for example in reader.encode(rows):
        if reader.encoder.can_train_on(example):
            examples.append(example)
        else:
            for head, target in targets.items():
                note_unlabelled(example, head, target)
    windows = [window for example in examples for window in example.windows]
    shelf.add("lines", np.array([example.row.line for example in examples], np.int64))
    shelf.add("row_windows", np.array([len(example.windows) for example in examples], np.int64))
    shelf.add("window_tokens", np.array([len(window.ids) for window in windows], np.int64))
    shelf.add("continues", np.array([window.continues for window in windows], bool))
    for name, values in reader.flatten(windows).items():
        shelf.add(f"inputs/{name}", values)
    for head, target in targets.items():
        shelve_labels(shelf, head, target, examples)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A chunk's many small lists hold no cycles, and searching them for some is slow."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _chunks(rows: Iterable[Row], reader: Reader) -> Iterator[list[Row]]:
    """Enough rows at a time to tokenise quickly, and few enough to take little memory."""
    columns = [name for name in (reader.text, reader.text_pair) if name]
    chunk: list[Row] = []
    size = 0
    for row in rows:
        chunk.append(row)
        for name in columns:
            text = row.value(name)
            size += len(text) if isinstance(text, str | list) else 0
        if len(chunk) == _CHUNK_ROWS or size >= _CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk

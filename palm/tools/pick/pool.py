"""The rows to pick from and those that have labels, sampled in one pass and in bounded memory."""

import heapq
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from palm.config.loading import read_yaml
from palm.config.paths import anchor_paths
from palm.data.example import Window
from palm.data.row import Row, Source
from palm.datasets.codec import Codec
from palm.datasets.duplicates import row_key, text_key
from palm.datasets.split import Split
from palm.errors import PalmError
from palm.inference.inputs import row_chunks
from palm.readers import cells
from palm.readers.reader import Reader
from palm.supervision.vectors import window_key
from palm.targets.spelling import is_missing

log = logging.getLogger(__name__)

_SHARED_TRIGRAMS = 0.8
_TEXTS = ("text", "text_pair")


class Candidate(NamedTuple):
    row: Row
    texts: Row
    """Its one or two texts alone, as `text` and `text_pair`."""
    key: bytes
    """What rows share if their texts differ only in case, spacing and punctuation."""
    windows: list[Window]

    def repeats(self, other: "Candidate") -> bool:
        """Whether each of its texts is mostly the other's, as a template with a new number is."""
        pairs = zip(
            map(_trigrams, self.texts.values()), map(_trigrams, other.texts.values()), strict=True
        )
        return all(len(one & two) >= _SHARED_TRIGRAMS * len(one | two) for one, two in pairs)


class Sample:
    """Up to `most` different texts: those with the lowest digests, which `train` samples too."""

    def __init__(self, most: int) -> None:
        self.seen = 0
        self._most = most
        self._kept: dict[bytes, tuple[bytes, Candidate]] = {}

    def add(self, candidate: Candidate) -> None:
        self.seen += 1
        if candidate.key not in self._kept:
            self._kept[candidate.key] = window_key(candidate.windows[0]), candidate
        if len(self._kept) > 2 * self._most:
            self._kept = {one.key: (digest, one) for digest, one in self._lowest()}

    def candidates(self) -> list[Candidate]:
        """In the order of their digests, which is as good as random."""
        return [candidate for _, candidate in self._lowest()]

    def _lowest(self) -> list[tuple[bytes, Candidate]]:
        return heapq.nsmallest(self._most, self._kept.values(), key=lambda kept: kept[0])


def candidates_of(rows: Iterable[Row], reader: Reader, plain: Reader) -> Iterator[Candidate]:
    """The rows that have a text, which `reader` finds and `plain` tokenises."""
    unheard = Source("texts")  # What is noted as its vector is made does not concern the user.
    for chunk in row_chunks(rows):
        found = [(row, Row(_texts_of(row, reader), unheard, row.line)) for row in chunk]
        found = [(row, texts) for row, texts in found if texts["text"].strip()]
        if plain.text_pair:
            found = [(row, Row({"text_pair": "", **t}, unheard, t.line)) for row, t in found]
        examples = plain.encode([texts for _, texts in found]) if found else []
        for (row, texts), example in zip(found, examples, strict=True):
            yield Candidate(row, texts, row_key(texts, plain), example.windows)


def has_labels(row: Row, columns: Sequence[str]) -> bool:
    return not any(is_missing(value := row.value(c)) or value != value for c in columns)


def labelled_rows_of_run(model: Path, task: str, codec: Codec) -> Iterator[Row]:
    """Those of a task's train, dev and test files. The job is only data, so no code is run."""
    run = model.absolute().parent
    keys: Mapping[str, object] = {}
    if (run / "job.yaml").is_file():
        job, _ = read_yaml(run / "job.yaml")
        anchor_paths(job, lambda _: run)
        keys = job.get("tasks", {}).get(task, {})
    splits = {name: keys.get(name) for name in ("train", "dev", "test")}
    if not keys:
        log.warning(
            f"No job.yaml beside {model} names the data of task {task!r}, so rows that it was "
            "trained on may be picked. Name the run that trained it."
        )
    targets = codec.targets.values()
    columns = [t.label for t in targets if t.label and t.options().get("empty") != "negative"]
    for name, files in splits.items():
        if isinstance(files, str | list):
            try:
                rows = Split(files).rows(codec.reader)
                yield from (row for row in rows if has_labels(row, columns))
            except PalmError as error:
                log.warning(f"The {name} rows of task {task!r} may be picked again. {error}")


def _texts_of(row: Row, reader: Reader) -> dict[str, str]:
    """As for `predict`, `text` and `text_pair` stand in for the reader's own columns."""
    texts = {}
    for key, name in zip(_TEXTS, (reader.text, reader.text_pair), strict=True):
        if name and (column := row.column(name) or row.column(key)):
            texts[key] = cells.as_string(cells.read_text(row, column))
        elif name and (key == "text" or reader.joined_pair):
            raise row.missing(name, f"--reader {key}=COLUMN")
    return texts


def _trigrams(text: str) -> set[str]:
    key = text_key(text)
    return {key[at : at + 3] for at in range(max(len(key) - 2, 1))}

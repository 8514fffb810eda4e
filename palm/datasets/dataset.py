"""A training file, tokenised once and kept as compact arrays from which batches are cut."""

import hashlib
import json
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from palm.attrs import Arrays
from palm.data.row import MissingColumnError, Row, Source
from palm.datasets import cache
from palm.datasets.arrays import Runs
from palm.datasets.labels import Labels
from palm.datasets.packing import pack
from palm.datasets.split import Split
from palm.datasets.unread import UnreadColumns
from palm.errors import PalmError, suggest
from palm.readers.reader import Reader
from palm.targets import Tags, Target

Targets = Mapping[str, Target]
File = str | os.PathLike[str]
Rows = Iterable[Mapping[str, Any]]

_LEAST_TOKENS = 1024
"""A batch of later windows may hold so many whatever its limit, as tiny passes are slow."""


@dataclass
class Batch:
    inputs: Arrays
    labels: dict[str, Arrays]
    tokens: int
    """How many tokens are not padding."""
    windows: np.ndarray
    """Each window's index in the data set."""
    labelled: frozenset[str]
    """The heads that have any label here."""
    continues: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    """If these are later windows of long texts: each text's place in its batch of first windows."""


def later_batches(batches: Sequence[Batch], at: int) -> list[Batch]:
    """Those with the later windows of the texts that begin in `batches[at]`."""
    following = () if len(batches[at].continues) else islice(batches, at + 1, None)
    return list(takewhile(lambda batch: len(batch.continues), following))


def learn_labels(
    data: File | Split | Rows, reader: Reader, targets: Targets, without: Collection[int] = ()
) -> None:
    """Show every training row to the targets, and fix the reader's columns by the first.

    The caller settles the targets afterwards, as one of them may learn from several files.
    """
    sources, rows = open_rows(data, reader, targets, without)
    unseen = {head: target.label for head, target in targets.items() if target.label}
    columns: dict[str, Any] = {}
    unread = UnreadColumns(reader, targets)
    for row in rows:
        unread.observe(row)
        for target in targets.values():
            target.observe(row)
        if unseen:
            unseen = {head: name for head, name in unseen.items() if row.value(name) in (None, "")}
            if len(columns) < 1000:
                columns.update(row)
    for head, name in unseen.items():
        if Row(columns, sources[0], 0).column(name):
            raise PalmError(
                f"{_named(sources)}: the head {head!r} has no labels: {name!r} is empty."
            )
        hint = suggest(name, columns, noun="columns")
        fact = f"{_named(sources)} has no column {name!r} for the head {head!r}. {hint}"
        raise MissingColumnError.of(fact, name, "the head's `label`")
    unread.check()


class Dataset:
    """Make one with `read` or `from_rows`, once the targets have settled their labels."""

    def __init__(
        self, source: Source | list[Source], arrays: Arrays, reader: Reader, targets: Targets
    ) -> None:
        sources = source if isinstance(source, list) else [source]
        self.name = _named(sources)
        self.warnings = [warning for one in sources for warning in one.warnings()]
        if not len(arrays["lines"]):
            problems = [f"{self.name} has no rows to train on.", *self.warnings]
            raise PalmError("\n".join(problems))
        self._arrays = arrays
        self._reader = reader
        self._targets = targets
        self._rows = Runs(arrays["row_windows"])
        self._windows = Runs(arrays["window_tokens"])
        self._labels = {head: Labels(head, target, arrays) for head, target in targets.items()}
        self.labelled = {head: labels.rows for head, labels in self._labels.items()}

    @classmethod
    def read(
        cls, path: File | Split, reader: Reader, targets: Targets, without: Collection[int] = ()
    ) -> "Dataset":
        """`without` are the rows to leave out, counted from 0."""
        split = Split.of(path)
        sources, rows = open_rows(split, reader, targets, without)
        entry = cache.Entry(split, reader, targets, without)
        arrays = entry.load(sources)
        if arrays is None:
            arrays = pack(rows, reader, targets)
            entry.save(arrays, sources)
        return cls(sources, arrays, reader, targets)

    @classmethod
    def from_rows(cls, rows: Rows, reader: Reader, targets: Targets) -> "Dataset":
        sources, opened = open_rows(rows, reader, targets)
        return cls(sources, pack(opened, reader, targets), reader, targets)

    def followed_by(self, other: "Dataset") -> "Dataset":
        """This data set's rows and then those of another, of the same reader and targets."""
        arrays = {
            name: np.concatenate([a, other._arrays[name]]) for name, a in self._arrays.items()
        }
        source = Source(f"{self.name} and {other.name}")
        both = Dataset(source, arrays, self._reader, self._targets)
        both.warnings = self.warnings + other.warnings
        return both

    def __len__(self) -> int:
        return len(self._arrays["lines"])

    @cached_property
    def fingerprint(self) -> str:
        """Changes with anything that changes the batches or the meaning of their numbers."""
        targets = {head: target.options() for head, target in self._targets.items()}
        return self.fingerprint_of(self._reader.options(), targets)

    def fingerprint_of(
        self, reader_options: Mapping[str, Any], target_options: Mapping[str, Mapping[str, Any]]
    ) -> str:
        """The fingerprint with these options, such as only those that an older run knew."""
        arrays = {name: a for name, a in self._arrays.items() if name not in ("lines", "continues")}
        options = [
            self._reader.tokenizer.fingerprint,
            {key: value for key, value in reader_options.items() if value is not None},
            {head: dict(options) for head, options in target_options.items()},
            cache.checksum(arrays),
        ]
        return hashlib.sha256(json.dumps(options, sort_keys=True, default=str).encode()).hexdigest()

    @property
    def window_lengths(self) -> np.ndarray:
        """The number of tokens in each window, in the order of `Batch.windows`' indices."""
        return self._windows.lengths()

    @property
    def window_counts(self) -> np.ndarray:
        """The number of windows of each row."""
        return self._rows.lengths()

    @property
    def windows_by_text(self) -> np.ndarray:
        """The number of windows that are pooled for each text."""
        continues = self._arrays["continues"]
        return np.diff(np.flatnonzero(~continues), append=len(continues))

    def count_token(self, token_id: int) -> int:
        """How often a token occurs in the windows, masked or not."""
        names = ("input_ids", *self._reader.encoder.hidden)
        return sum(int(np.count_nonzero(self._arrays[f"inputs/{n}"] == token_id)) for n in names)

    def has_label(self, head: str) -> np.ndarray:
        """For each row, whether it has a label for this head."""
        counts, windows = self.window_counts, self._arrays[f"labelled_windows/{head}"]
        return np.logical_or.reduceat(windows, np.cumsum(counts) - counts)

    def label_counts(self, head: str) -> Mapping[str, int]:
        """How often each label occurs. Spans spell tags only once their texts are split."""
        target = self._targets[head]
        if isinstance(target, Tags) and target.learns_from_spans:
            ids = self._arrays[f"labels/{head}/labels"]
            counts = np.bincount(ids[ids >= 0], minlength=len(target.labels))
            return dict(zip(target.labels, counts.tolist(), strict=True))
        return getattr(target, "all_counts", None) or getattr(target, "counts", None) or {}

    def distinct_tokens(self) -> set[int]:
        """The ids in the windows, masked or not."""
        names = ("input_ids", *self._reader.encoder.hidden)
        return {int(t) for n in names for t in np.unique(self._arrays[f"inputs/{n}"]) if t >= 0}

    def lines(self, rows: Iterable[int]) -> list[int]:
        """Where these rows stand in the file."""
        return [int(self._arrays["lines"][row]) for row in rows]

    def batches(self, rows: np.ndarray, *, limit: int, seed: int, epoch: int) -> list[Batch]:
        """All windows of these rows, in batches of up to `limit` windows or pairs.

        Where windows are pooled, a batch has the first of each text. Its texts' later windows come
        in the batches right after it.
        """
        _, windows = self._rows.select(np.asarray(rows, np.int64))
        size, continues = limit * self._reader.encoder.together, self._arrays["continues"][windows]
        firsts, later = windows[~continues], windows[continues]
        texts = (np.cumsum(~continues) - 1)[continues]
        batches, most = [], size
        if len(later):
            most = max(size, _LEAST_TOKENS // int(self._arrays["window_tokens"][later].max()))
        for first in range(0, len(firsts), size):
            batches.append(self._batch(firsts[first : first + size], seed, epoch))
            start, end = np.searchsorted(texts, [first, first + size])
            for some in (slice(at, min(at + most, end)) for at in range(start, end, most)):
                batches.append(self._batch(later[some], seed, epoch))
                batches[-1].continues = texts[some] - first
        return batches

    def in_order(self, limit: int) -> Iterator[Batch]:
        """Every window, in the order of their indices, in batches of up to `limit`."""
        windows = np.arange(len(self._arrays["window_tokens"]))
        return (self._batch(windows[at : at + limit], 0, 0) for at in windows[::limit])

    def _batch(self, windows: np.ndarray, seed: int, epoch: int) -> Batch:
        reader = self._reader
        real, places = self._windows.select(windows)
        names = [name for name in reader.outputs if name != "attention_mask"]
        inputs = reader.spread({n: self._arrays[f"inputs/{n}"][places] for n in names}, real)
        reader.encoder.redraw(inputs, windows, seed=seed, epoch=epoch)
        labels = {head: own.batch(windows, real) for head, own in self._labels.items()}
        labelled = frozenset(head for head, own in self._labels.items() if own.any_in(windows))
        return Batch(inputs, labels, len(places), windows, labelled)


def open_rows(
    data: File | Split | Rows, reader: Reader, targets: Targets, without: Collection[int] = ()
) -> tuple[list[Source], Iterator[Row]]:
    """The rows, with the reader bound to the targets and its columns fixed by the first."""
    if not reader.targets:
        reader.bind(targets)
    if isinstance(data, str | os.PathLike | Split):
        split = Split.of(data)
        for file in [file for file in split.files if file == "-" or Path(file).is_fifo()]:
            raise PalmError(
                f"{file} is a pipe, but training data is read twice. Save it to a file."
            )
        rows = split.rows(reader, sources := split.sources())
    else:
        sources = [Source("rows", unit="row")]
        rows = _as_rows(data, sources[0])
    first = next(rows, None)
    if first is None:
        raise PalmError(f"{_named(sources)} has no rows to train on.")
    reader.resolve(first)
    return sources, (row for at, row in enumerate(chain([first], rows)) if at not in without)


def _named(sources: list[Source]) -> str:
    return " and ".join(source.name for source in sources)


def _as_rows(rows: Rows, source: Source) -> Iterator[Row]:
    for number, row in enumerate(rows, start=1):
        if not isinstance(row, Mapping):
            raise source.error(f"a row is a mapping of columns, not {type(row).__name__}.", number)
        yield Row(row, source, number)

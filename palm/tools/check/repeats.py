"""Training rows that repeat with other labels, and held-out rows that were trained on."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import TypedDict

from palm.data.example import Example
from palm.data.row import Row
from palm.datasets.corpus import Corpus
from palm.datasets.scoring import chunks
from palm.readers.encodings.text import PairwiseEncoding
from palm.readers.reader import Reader
from palm.targets import Target


class Place(TypedDict):
    file: str
    line: int


class Repeat(Place):
    repeats: Place
    """The earlier training row."""


class Repeats:
    """Training texts are the same if they differ at most in spacing, as a mark may be the label."""

    def __init__(self, corpus: Corpus) -> None:
        rows = corpus.rows("train") if "train" in corpus.files else ()
        counts = Counter(_text_hash(row, corpus.reader) for row in rows)
        self.conflicts = _conflicts(corpus, {text for text, count in counts.items() if count > 1})
        """For each head, the rows whose text had another label when it was first labelled."""
        self.leaks = {
            split: [_repeat(row, _place(first)) for row, first in corpus.leaks.get(split, ())]
            for split in corpus.held_out
        }

    def warnings(self) -> Iterator[str]:
        """The corpus has its own for the leaks."""
        for head, rows in self.conflicts.items():
            what = f"duplicates of an earlier text with a different label for head {head!r}"
            yield from _by_file(what, rows)


def _conflicts(corpus: Corpus, repeated: set[int]) -> dict[str, list[Repeat]]:
    reader = corpus.reader
    found: dict[str, list[Repeat]] = {head: [] for head in corpus.targets}
    # A pair is rightly listed once for each of its worse texts.
    if not repeated or isinstance(reader.encoder, PairwiseEncoding):
        return found
    targets = {head: target for head, target in corpus.targets.items() if target.label}
    first: dict[tuple[str, int], tuple[int, Place]] = {}
    rows = (row for row in corpus.rows("train") if _text_hash(row, reader) in repeated)
    for example in (example for chunk in chunks(rows) for example in reader.encode(chunk)):
        row, text = example.row, _text_hash(example.row, reader)
        for head, target in targets.items():
            if (labels := _labels_hash(target, example)) is not None:
                earlier, place = first.setdefault((head, text), (labels, _place(row)))
                if labels != earlier:
                    found[head].append(_repeat(row, place))
    return found


def _labels_hash(target: Target, example: Example) -> int | None:
    """A hash of what the head is taught, which is free of spelling, order and old names."""
    if (gold := target.gold(example)) is None:
        return None
    windows = target.encode(gold, example)
    return hash(tuple(array.tobytes() for arrays in windows for array in arrays.values()))


def _by_file(what: str, repeats: list[Repeat]) -> Iterator[str]:
    for file, group in groupby(repeats, key=itemgetter("file")):
        rows = list(group)
        line, earlier = rows[0]["line"], rows[0]["repeats"]
        against = f"{earlier['line']}" + f" of {earlier['file']}" * (earlier["file"] != file)
        yield f"{file}: {what}: {len(rows):,} (first at line {line}, against {against})"


def _place(row: Row) -> Place:
    return {"file": row.source.name, "line": row.line}


def _repeat(row: Row, earlier: Place) -> Repeat:
    return {**_place(row), "repeats": earlier}


def _text_hash(row: Row, reader: Reader) -> int:
    texts = (row.value(reader.text or "text"), reader.text_pair and row.value(reader.text_pair))
    return hash(tuple(_words(text) for text in texts))


def _words(value: object) -> tuple[str, ...]:
    return tuple(map(str, value)) if isinstance(value, list) else tuple(str(value).split())

"""Training rows that repeat with other labels, and held-out rows that were trained on."""

import re
from collections.abc import Iterator
from typing import Any

from palm.data.row import Row
from palm.readers.reader import Reader
from palm.targets import LabelSets
from palm.training.corpus import Corpus

Place = tuple[str, int]
"""A file's name and a line of it."""
Repeat = dict[str, Any]
"""A row's `file` and `line`, and those of the training row that it `repeats`."""


class Repeats:
    """Texts are the same if they differ at most in their spacing."""

    def __init__(self, corpus: Corpus) -> None:
        columns = {head: target.label for head, target in corpus.targets.items() if target.label}
        if corpus.reader.encoder.together > 1:
            # A pair is rightly listed once for each of its worse texts.
            columns = {}
        self.conflicts: dict[str, list[Repeat]] = {head: [] for head in corpus.targets}
        """For each head, the rows whose text had another label when it was first labelled."""
        unordered = {head: isinstance(corpus.targets[head], LabelSets) for head in columns}
        first: dict[int, Place] = {}
        labelled: dict[str, dict[int, tuple[int, Place]]] = {head: {} for head in columns}
        for row in corpus.rows("train"):
            text, place = _text_hash(row, corpus.reader), (row.source.name, row.line)
            first.setdefault(text, place)
            for head, column in columns.items():
                if label := _label_hash(row.value(column), unordered[head]):
                    earlier, where = labelled[head].setdefault(text, (label, place))
                    if label != earlier:
                        self.conflicts[head].append(_repeat(row, where))
        self.leaks = {
            split: [
                _repeat(example.row, trained)
                for example in annotated.examples
                if (trained := first.get(_text_hash(example.row, corpus.reader)))
            ]
            for split, annotated in corpus.held_out.items()
        }

    def warnings(self) -> Iterator[str]:
        for head, rows in self.conflicts.items():
            if rows:
                row, earlier = rows[0], rows[0]["repeats"]
                elsewhere = "" if earlier["file"] == row["file"] else f" of {earlier['file']}"
                yield (
                    f"{row['file']}: duplicates of an earlier text with a different label for head "
                    f"{head!r}: {len(rows):,} (first at line {row['line']}, against "
                    f"{earlier['line']}{elsewhere})"
                )
        for split, rows in self.leaks.items():
            if rows:
                yield (
                    f"{rows[0]['file']}: rows that overlap with the training file, and so flatter "
                    f"the {split} scores: {len(rows):,} (first at line {rows[0]['line']})"
                )


def _repeat(row: Row, earlier: Place) -> Repeat:
    file, line = earlier
    return {"file": row.source.name, "line": row.line, "repeats": {"file": file, "line": line}}


def _text_hash(row: Row, reader: Reader) -> int:
    texts = (row.value(reader.text or "text"), reader.text_pair and row.value(reader.text_pair))
    return hash(tuple(_words(text) for text in texts))


def _words(value: Any) -> tuple[str, ...]:
    return tuple(map(str, value)) if isinstance(value, list) else tuple(str(value).split())


def _label_hash(value: Any, unordered: bool) -> int:
    """0 for no label. `1` and `1.0` are one label."""
    if value is None or value == "":
        return 0
    if unordered:
        return hash(frozenset(re.findall(r"\w+", str(value))))
    try:
        return hash(("number", float(value)))
    except (TypeError, ValueError, OverflowError):
        return hash(_words(value))

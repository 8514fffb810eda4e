"""Training rows that repeat with other labels, and held-out rows that were trained on."""

import re
from collections.abc import Iterator
from typing import Any

from palm.data.row import Row
from palm.readers.reader import Reader
from palm.targets import LabelSets
from palm.training.corpus import Corpus


class Repeats:
    """Texts are the same if they differ at most in their spacing."""

    def __init__(self, corpus: Corpus) -> None:
        self.files = {split: corpus.file(split) for split in ("train", *corpus.held_out)}
        columns = {head: target.label for head, target in corpus.targets.items() if target.label}
        if corpus.reader.encoder.together > 1:
            # A pair is rightly listed once for each of its worse texts.
            columns = {}
        self.conflicts: dict[str, list[tuple[int, int]]] = {head: [] for head in corpus.targets}
        """For each head, the line of each row whose text had another label, and that line."""
        unordered = [isinstance(corpus.targets[head], LabelSets) for head in columns]
        # For each text and head, the first label and its line.
        first: dict[int, tuple[int, ...]] = {}
        for row in corpus.rows("train"):
            text = _text_hash(row, corpus.reader)
            seen = list(first.get(text) or (0, 0) * len(columns))
            for index, (head, column) in enumerate(columns.items()):
                label = _label_hash(row.value(column), unordered[index])
                earlier, line = seen[2 * index : 2 * index + 2]
                if not earlier:
                    seen[2 * index : 2 * index + 2] = label, row.line
                elif label and label != earlier:
                    self.conflicts[head].append((row.line, line))
            first[text] = tuple(seen)
        self.overlap = {
            split: sum(_text_hash(e.row, corpus.reader) in first for e in annotated.examples)
            for split, annotated in corpus.held_out.items()
        }

    def warnings(self) -> Iterator[str]:
        for head, lines in self.conflicts.items():
            if lines:
                line, earlier = lines[0]
                yield (
                    f"{self.files['train']}: duplicates of an earlier text with a different label "
                    f"for head {head!r}: {len(lines):,} (first at line {line}, against {earlier})"
                )
        for split, count in self.overlap.items():
            if count:
                yield (
                    f"{self.files[split]}: rows that overlap with the training file, and so "
                    f"flatter the {split} scores: {count:,}"
                )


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

"""A dependency tree over a sentence's words."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from palm.attrs import BATCH, IGNORE, TOKENS, Arrays, Attr, Attrs
from palm.data.example import Example
from palm.data.row import Row
from palm.readers.reader import Reader
from palm.targets.metrics import share
from palm.targets.mistakes import LabelPair, Mistake, around
from palm.targets.spelling import shown, whole_number
from palm.targets.target import Prediction
from palm.targets.trees.scorer import arc_attrs, score_arcs, score_labels
from palm.targets.trees.spanning_tree import best_tree, tree_fault
from palm.targets.words.scoring import NUMPY, by_word, horizons
from palm.targets.words.target import WordLabels

MOST_WORDS = 512
"""In one search for a tree, whose time and memory grow with their square."""

_BLANK = "_"


class Arc(NamedTuple):
    head: int
    """From 1; 0 for the root."""
    label: str


Tree = list[Arc | None]
"""A row's gold: None for a word that is not annotated."""


class Trees(WordLabels):
    """Reads each word's head and relation, and decodes one tree with one root.

    Args:
        label: The column of the relations.
        head: The column of the heads, which count words from 1; 0 is the root.
    """

    metric = "las"
    label_unit = "arcs"
    mistake_size = "errors"
    baseline_rule = "attaching each word to the next"
    fewest_labels = 1
    file_keys = WordLabels.file_keys | {"head"}

    def __init__(
        self,
        label: str = "deprel",
        labels: Sequence[Any] | None = None,
        *,
        head: str = "head",
        rename: Mapping[Any, Any] | None = None,
    ) -> None:
        super().__init__(label, labels, rename=rename)
        self.head = head

    def options(self) -> dict[str, Any]:
        return {**super().options(), "head": self.head}

    @property
    def label_attrs(self) -> Attrs:
        return dict.fromkeys(("words", "heads", "labels"), Attr((BATCH, TOKENS), "int64"))

    @property
    def output_attrs(self) -> Attrs:
        return arc_attrs(len(self.outputs()))

    def observe(self, row: Row) -> None:
        if tree := self._read(row):
            self._learn([arc.label for arc in tree if arc], row)

    def gold(self, example: Example) -> Tree | None:
        row, tree = example.row, self._read(example.row)
        if tree is None:
            return None
        if len(tree) != len(example.words):
            raise row.error(
                f"there are {len(example.words)} words but {len(tree)} relations in "
                f"{self.column!r}. Give each word one. The words are {shown(example.words)}."
            )
        arcs = {word: arc for word, arc in enumerate(tree) if arc}
        for name in dict.fromkeys(arc.label for arc in arcs.values()):
            self._note_odd(name, row)
        heads = np.array([arc.head - 1 if arc.head else word for word, arc in arcs.items()])
        if len(arcs) < len(tree):
            row.note(
                f"rows with words that are skipped for want of {self.head!r} or {self.column!r}"
            )
        elif fault := tree_fault(heads):
            row.note(f"rows whose {self.head!r} has {fault}, which no answer can match")
        ends = horizons(example)
        for word, head in zip(arcs, heads.tolist(), strict=True):
            if max(word, head) >= ends[min(word, head)]:
                row.note("arcs that no window holds, left out of training but still scored")
        return tree

    def encode(self, gold: Tree, example: Example) -> list[Arrays]:
        arrays = []
        for window in example.windows:
            held = window.held_words
            words, heads, labels = np.full((3, len(window.ids)), IGNORE)
            words[window.held_starts] = range(len(held))
            for word, position in zip(held, window.held_starts, strict=True):
                if (arc := gold[word]) and (head := arc.head - 1 if arc.head else word) in held:
                    heads[position] = head - held.start
                    labels[position] = self.ids.get(arc.label, IGNORE)
            arrays.append({"words": words, "heads": heads, "labels": labels})
        return arrays

    def decode(self, outputs: Sequence[Arrays], example: Example) -> Prediction:
        words = np.arange(len(example.words))
        if not len(words):
            return {"tokens": [], "heads": [], "relations": []}
        given = by_word(outputs, example.windows, self.output_attrs)
        heads = self._attach(given, example)
        logits = self.merge().apply(score_labels(given, NUMPY, words, heads), self.labels)
        is_root = heads == words
        for_roots = np.array([name.casefold() == "root" for name in self.labels])
        if for_roots.any():
            logits[is_root[:, None] != for_roots] = -np.inf
        return {
            "tokens": list(example.words),
            "heads": np.where(is_root, 0, heads + 1).tolist(),
            "relations": [self.labels[index] for index in logits.argmax(axis=1)],
        }

    def baseline_answers(self, golds: Sequence[Tree]) -> list[Prediction]:
        counts = Counter(arc.label for gold in golds for arc in gold if arc)
        commonest = max(counts, key=counts.__getitem__, default="")
        return [
            {
                "heads": [*range(2, len(gold) + 1), 0][: len(gold)],
                "relations": [commonest] * len(gold),
            }
            for gold in golds
        ]

    def score(self, golds: Sequence[Tree], predictions: Sequence[Prediction]) -> dict[str, float]:
        words = attached = labelled = 0
        for gold, answer in zip(golds, predictions, strict=True):
            for _, wanted, given in _beside(gold, answer):
                words += 1
                attached += wanted.head == given.head
                labelled += _universal(wanted) == _universal(given)
        return {"las": share(labelled, words), "uas": share(attached, words)}

    def pair_labels(self, gold: Tree, answer: Prediction) -> Iterator[LabelPair]:
        for _, *arcs in _beside(gold, answer):
            wanted, given = map(_universal, arcs)
            if wanted.head == given.head:
                yield wanted.label, given.label
            else:
                yield from ((wanted.label, None), (None, given.label))

    def find_mistakes(
        self, gold: Tree, answer: Prediction, example: Example, reader: Reader
    ) -> Iterator[Mistake]:
        def spelled(word: int, arc: Arc) -> str:
            head = f" of {example.words[arc.head - 1]} ({arc.head})" if arc.head else ""
            return f"{example.words[word]} → {arc.label}{head}"

        wrong = [one for one in _beside(gold, answer) if _universal(one[1]) != _universal(one[2])]
        if wrong:
            text = around(example.text, example.word_offsets[wrong[0][0]][0])
            wanted = [spelled(word, arc) for word, arc, _ in wrong]
            yield Mistake(len(wrong), [text], wanted, [spelled(w, arc) for w, _, arc in wrong])

    def sample_rows(self, texts: Sequence[str]) -> list[dict[str, Any]]:
        counts = [len(text.split()) for text in texts]
        others = [name for name in self.labels if name.casefold() != "root"] or ["amod"]
        root = next((name for name in self.labels if name not in others), others[0])
        return [
            {
                "text": text,
                self.head: [count] * (count - 1) + [0],
                self.column: [others[0]] * (count - 1) + [root if self.labels else "root"],
            }
            for text, count in zip(texts, counts, strict=True)
        ]

    def _read(self, row: Row) -> Tree | None:
        names = self._items(row)
        if not names or all(name in (None, _BLANK) for name in names):
            return None
        if row.column(self.head) is None:
            raise row.missing(self.head, "head")
        heads = self._items(row, self.head) or ()
        if len(heads) != len(names):
            raise row.error(
                f"there are {len(names)} relations in {self.column!r} but {len(heads)} heads in "
                f"{self.head!r}. Give each word one of each, or {_BLANK} where it has none."
            )
        tree: Tree = []
        for word, (written, name) in enumerate(zip(heads, names, strict=True), start=1):
            if written in (None, _BLANK) or name in (None, _BLANK):
                tree.append(None)
                continue
            head = whole_number(written)
            if head is None or head == word or not 0 <= head <= len(heads):
                raise row.error(
                    f"word {word} has {shown(written)} in {self.head!r}. A head is the number of "
                    f"another word, from 1 to {len(heads)}, or 0 for the root."
                )
            label = self._renamed(self._spell(name, row), row)
            tree.append(None if label is None else Arc(head, label))
        return tree if any(tree) else None

    def _attach(self, given: Arrays, example: Example) -> np.ndarray:
        """Each word's head; the root is its own."""
        count = len(example.words)
        if count > MOST_WORDS:
            example.row.note(f"rows of over {MOST_WORDS} words, parsed in parts under one root")
        vectors = [name for name, attr in self.output_attrs.items() if BATCH in attr.shape]
        words = np.arange(count)
        parts = []
        for part in np.array_split(words, -(-count // MOST_WORDS)):
            scores = score_arcs({name: given[name][part] for name in vectors}, NUMPY)
            parts.append(part[best_tree(scores)])
        heads = np.concatenate(parts)
        roots = words[heads == words]
        heads[roots] = roots[0]
        return heads


def _beside(gold: Tree, answer: Prediction) -> Iterator[tuple[int, Arc, Arc]]:
    given = map(Arc, answer["heads"], answer["relations"])
    return ((word, *arcs) for word, arcs in enumerate(zip(gold, given, strict=True)) if arcs[0])  # type: ignore[misc]


def _universal(arc: Arc) -> Arc:
    """Without the subtype, as in `acl:relcl`, which the CoNLL 2018 scorer ignores."""
    return Arc(arc.head, arc.label.partition(":")[0])

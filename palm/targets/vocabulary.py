"""What targets with a set of labels have in common."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from palm.data.row import Row
from palm.errors import PalmError, suggest
from palm.targets.merging import Merge
from palm.targets.renaming import Renaming
from palm.targets.spelling import loosely, natural_order, shown, spell_label
from palm.targets.target import Prediction, Target

MAX_LEARNED_LABELS = 10_000
MAX_NAMED_LABELS = 10
"""How many labels one file's warnings name, for each kind of trouble."""


class Vocabulary(Target):
    """A target whose labels are given, or else learned from the training rows and sorted."""

    fewest_labels = 2

    def __init__(
        self,
        label: str = "label",
        labels: Sequence[Any] | None = None,
        *,
        rename: Mapping[Any, Any] | None = None,
    ) -> None:
        super().__init__(label)
        self._renaming = Renaming(rename)
        self.column = label
        self.labels: list[str] = []
        """Empty until they are given or settled."""
        self.counts: Counter[str] = Counter()
        """How often `observe` saw each label."""
        self.rows = 0
        """How many annotated rows `observe` saw."""
        self.earlier: dict[str, list[str]] = {}
        """A kept head's `label_sets`. Labels that are learned from the rows follow them."""
        self.edits: dict[str, str | None] = {}
        """The part of `rename` that applies to a kept head's earlier labels."""
        self.retired: list[str] = []
        """The names in `rename` that the user has not given, but an earlier version retired."""
        self.ids: dict[str, int] = {}
        self._lookalikes: dict[str, str] = {}
        self._by_loose_name: dict[str, str] = {}
        if labels is not None:
            self.use_labels(labels)

    def options(self) -> dict[str, Any]:
        options = {**super().options(), "labels": list(self.labels) or None}
        return options | ({"rename": dict(self._renaming.names)} if self._renaming.names else {})

    @property
    def all_counts(self) -> Mapping[str, int]:
        """`counts`, with those of any further label set, as `palm check` lists them."""
        return self.counts

    def edit(self, names: Mapping[str, str | None]) -> None:
        """Set `edits`. They have a use, so no row need have those labels."""
        self.edits = dict(names)
        for name in names:
            self._renaming.label(name)

    def read_as(self, names: Mapping[str, str | None]) -> None:
        """Replace `rename`."""
        self._renaming = Renaming(names)

    def name_now(self, label: str) -> str | None:
        """What one of the earlier head's labels is called; None if it is dropped."""
        return self.edits.get(label, label)

    def merge(self, key: str = "labels") -> Merge:
        return self.merges.get(key, Merge())

    def outputs(self, key: str = "labels") -> list[str]:
        """The label of each of a head's outputs. One that was merged from several has as many."""
        return [*getattr(self, key), *self.merge(key).further]

    def unused_renames(self) -> Iterator[str]:
        """Once all rows are read. Each finishes a sentence that begins with the head."""
        return self._renaming.warnings(self.labels, self.retired)

    def use_labels(self, labels: Sequence[Any]) -> None:
        """Fix the label set, in this order."""
        if isinstance(labels, str) or not isinstance(labels, Sequence):
            raise PalmError(f"`labels` is {shown(labels)}. Give a list of the labels.")
        ids: dict[str, int] = {}
        for value in labels:
            name = spell_label(value)
            if name is None or name in ids:
                trouble = "is no label" if name is None else "is there twice"
                raise PalmError(f"In `labels`, {shown(value)} {trouble}. Remove it.")
            ids[name] = len(ids)
        if len(ids) < self.fewest_labels:
            raise PalmError(f"`labels` is {list(ids)}. Give at least {self.fewest_labels}.")
        self.labels, self.ids = list(ids), ids
        self._by_loose_name = {loosely(name): name for name in reversed(ids)}
        firsts = ((name, self._by_loose_name[loosely(name)]) for name in ids)
        self._lookalikes = {name: first for name, first in firsts if name != first}

    def settle(self) -> None:
        if self.labels:
            return
        if earlier := self.earlier.get("labels"):
            gained = sorted(self.counts.keys() - set(earlier), key=natural_order)
            return self.use_labels([*earlier, *gained])
        if not self.counts:
            raise PalmError(
                f"no training row has a label in {self.column!r}. "
                "Give a `train` file with that column, or list the `labels`."
            )
        if len(self.counts) < self.fewest_labels:
            raise PalmError(
                f"every training label in {self.column!r} is {shown(next(iter(self.counts)))}, so "
                "there is nothing to tell apart. Add other rows, or name another column as `label`."
            )
        self.use_labels(sorted(self.counts, key=natural_order))

    def _ranked(self, scores: np.ndarray) -> list[Prediction]:
        order = np.argsort(-scores, kind="stable").tolist()
        return [{"label": self.labels[at], "score": float(scores[at])} for at in order]

    def _spell(self, value: Any, row: Row) -> str:
        if type(value) is str and value in self.ids:
            return value
        name = spell_label(value, row.source.decimal)
        if name is None:
            fix = "Write a name, a number, true or false; or null if the row has no label."
            if isinstance(value, list | tuple):
                fix = "A list of labels needs a multilabel head, or a tag head for one per word."
            raise row.error(f"{shown(value)} in {self.column!r} is no label. {fix}")
        return name

    def _renamed(self, name: str, row: Row) -> str | None:
        if (new := self._renaming.label(name)) is None:
            self._note_dropped(name, row)
        return new

    def _note_dropped(self, name: str, row: Row) -> None:
        row.note(f"labels {shown(name)} in {self.column!r}, dropped by `rename`")

    def _learn(self, names: Iterable[str], row: Row) -> None:
        self.rows += 1
        counts = self.counts
        for name in names:
            if name not in counts:
                self._admit(name, row)
            counts[name] += 1

    def _admit(self, name: str, row: Row) -> None:
        if self.labels and name not in self.ids:
            raise row.error(
                f"the label {shown(name)} in {self.column!r} is not among the head's `labels`. "
                f"{suggest(name, self.labels, noun='labels')} Fix the row, or add it to them."
            )
        if not self.labels and len(self.counts) >= MAX_LEARNED_LABELS:
            raise row.error(self._too_many(f"more than {MAX_LEARNED_LABELS:,} different labels"))

    def _too_many(self, amount: str) -> str:
        return (
            f"{self.column!r} has {amount}, such as {shown(next(iter(self.counts)))}. If it holds "
            "texts or ids, name another column as `label`; if quantities, use a regress head; "
            "if these are the labels, list them as `labels`."
        )

    def _note_odd(self, name: str, row: Row) -> None:
        """Count a row whose label is outside the set, or is easily taken for another."""
        if name not in self.ids:
            near = self._by_loose_name.get(loosely(name))
            hint = f" (it has {shown(near)})" if near else ""
            self._note_named(row, "a label that the head lacks, counted as a miss", name, hint)
        elif name in self._lookalikes:
            hint = f" beside {shown(self._lookalikes[name])}"
            trouble = "a label kept apart from another by case or spacing alone"
            self._note_named(row, trouble, name, hint)

    def _note_named(self, row: Row, trouble: str, name: str, hint: str = "") -> None:
        opening = f"rows whose {self.column!r} has {trouble}, "
        note, notes = opening + shown(name) + hint, row.source.notes
        if note not in notes and sum(n.startswith(opening) for n in notes) >= MAX_NAMED_LABELS:
            note = opening + "other than those named"
        row.note(note)

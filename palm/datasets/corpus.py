"""A task's data, read and checked before any weights are loaded. No Paddle."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from palm.data.row import Row
from palm.datasets.codec import Codec
from palm.datasets.dataset import Dataset, learn_labels
from palm.datasets.holding_out import hold_out, label_columns
from palm.datasets.scoring import Annotated, require_column
from palm.datasets.split import Split
from palm.datasets.tagging_unit import fit_to_spans
from palm.errors import PalmError
from palm.readers.reader import Reader
from palm.targets import Target
from palm.targets.protocols import NeedsDevRows, offers
from palm.targets.vocabulary import Vocabulary

File = str | os.PathLike[str]


@dataclass
class Corpus:
    """A task's files by split and, once `read_corpora` has run, what is in them."""

    reader: Reader
    targets: dict[str, Target]
    files: Mapping[str, Any]
    """Each is a `Split`, or what one is made from."""
    group_by: str | None = None
    train: Dataset | None = None
    held_out: dict[str, Annotated] = field(default_factory=dict)
    is_read: bool = False
    made_up: list[Row] = field(default_factory=list)
    """Rows for a teacher to label, which end `train`."""
    dev_share: float | None = None
    """The share of the training file that is held out, in place of a dev file."""
    stratify: Sequence[str] | None = None
    dev_rows: frozenset[int] = frozenset()
    """Those that are held out, counted from 0."""
    fits_spans: bool = True
    """False in version 1, where a tag head always read whole words and offsets of characters."""
    found: list[str] = field(default_factory=list)
    """What the rows have settled that the user should hear of."""
    half_seen: set[str] = field(default_factory=set)
    """Heads that gain labels, and of whose old labels the dev rows show too few to judge them."""

    def file(self, split: str) -> Split:
        return Split.of(self.files["train" if split == "dev" and self.dev_share else split])

    def rows(self, split: str) -> Iterable[Row]:
        rows = self.file(split).rows(self.reader)
        if not self.dev_rows or split not in ("train", "dev"):
            return rows
        return (row for at, row in enumerate(rows) if (at in self.dev_rows) == (split == "dev"))

    def locate(self, rows: Iterable[int]) -> str:
        """Where some rows of `train` stand, for a message."""
        if self.train is None:
            return "no lines"
        wanted, lines = set(map(int, rows)), self.train.lines(range(len(self.train)))
        found: dict[str, list[str]] = {}
        at = 0
        for row in self.rows("train") if "train" in self.files else ():
            # Rows that no head can train on are in the files alone.
            if at < len(lines) and row.line == lines[at]:
                if at in wanted:
                    found.setdefault(row.source.name, []).append(str(row.line))
                at += 1
        if added := [str(lines[index]) for index in sorted(wanted) if index >= at]:
            found[str(self.files.get("unlabelled", "the made-up rows"))] = added
        return " and ".join(f"lines {', '.join(of[:64])} of {name}" for name, of in found.items())

    def has_dev(self, head: str) -> bool:
        return "dev" in self.held_out and head not in self.held_out["dev"].unlabelled_heads()

    def split(self) -> None:
        """Choose the rows to hold out, if a share is."""
        if self.dev_share is None:
            if self.stratify is not None:
                raise PalmError(
                    "`stratify` is for a `dev` that is a share, such as 0.2. Remove it."
                )
            return
        if "train" not in self.files:
            raise PalmError("`dev` is a share of the `train` file, and there is none. Name a file.")
        if self.stratify is None:
            self.stratify = label_columns(self.targets)
        self.dev_rows = hold_out(
            self.file("train"), self.reader, self.targets, self.dev_share, self.stratify
        )

    def warnings(self) -> Iterator[str]:
        yield from self.found
        for head, target in self.targets.items():
            if isinstance(target, Vocabulary) and self.files:
                yield from (f"Head {head!r} {warning}" for warning in target.unused_renames())
        if "train" in self.files and len(trained := self.file("train").files) > 1:
            for split in sorted(self.files.keys() & {"dev", "test"}):
                for file in [file for file in self.file(split).files if file in trained]:
                    yield f"{file} is among the `train` files too, so {split} scores flatter."
        if self.train is not None:
            yield from self.train.warnings
        for split, annotated in self.held_out.items():
            yield from annotated.warnings()
            for head in annotated.unlabelled_heads():
                yield f"{self.file(split)} has no labels for head {head!r}, which gets no score."


def read_corpora(corpora: Iterable[Corpus], shares: Mapping[str, str]) -> None:
    """Learn the label sets, then encode every file. `shares` maps a head to the one it shares."""
    corpora = list(corpora)
    unread = [corpus for corpus in corpora if not corpus.is_read]
    for corpus in unread:
        corpus.reader.bind(corpus.targets)
        corpus.split()
        _learn(corpus, [head for head in corpus.targets if head not in shares])
    targets = {head: target for corpus in corpora for head, target in corpus.targets.items()}
    for corpus in unread:
        for head in [head for head in corpus.targets if head in shares]:
            _adopt_labels(corpus, head, shares[head], targets[shares[head]])
        _encode(corpus)


def _learn(corpus: Corpus, heads: list[str]) -> None:
    targets = {head: corpus.targets[head] for head in heads}
    if targets and "train" in corpus.files:
        learn_labels(corpus.file("train"), corpus.reader, targets, corpus.dev_rows)
    for head, target in targets.items():
        try:
            target.settle()
        except PalmError as error:
            raise PalmError(f"Head {head!r}: {error}") from error


def _adopt_labels(corpus: Corpus, head: str, owner: str, theirs: Target) -> None:
    ours, own = corpus.targets[head].options(), theirs.file_keys
    options = {key: value for key, value in theirs.options().items() if key not in own}
    corpus.targets[head] = type(theirs)(**options | {key: ours[key] for key in own & ours.keys()})
    corpus.reader.bind(corpus.targets)
    try:
        _learn(corpus, [head])
        if lacking := corpus.targets[head].label_attrs.keys() - theirs.label_attrs.keys():
            raise PalmError(f"only this one has {max(lacking)}. Let {owner!r} share it instead.")
    except PalmError as error:
        raise PalmError(
            f"Head {head!r} shares the labels of head {owner!r}, and its data does not fit them: "
            f"{error}"
        ) from error


def _encode(corpus: Corpus) -> None:
    if "train" in corpus.files:
        if corpus.fits_spans:
            corpus.found = [
                *corpus.found,
                *fit_to_spans(corpus.rows("train"), corpus.reader, corpus.targets),
            ]
        corpus.train = Dataset.read(
            corpus.file("train"), corpus.reader, corpus.targets, corpus.dev_rows
        )
    given = {*corpus.files, *["dev"] * bool(corpus.dev_rows)}
    for split in [split for split in ("dev", "test") if split in given]:
        if "train" not in corpus.files and (first := next(iter(corpus.rows(split)), None)):
            corpus.reader.resolve(first)
        annotated = Annotated.read(corpus.rows(split), Codec(corpus.reader, corpus.targets))
        if not annotated.examples:
            raise PalmError(f"{corpus.file(split)} has no rows. Add some, or remove `{split}`.")
        if split == "dev" and len(annotated.unlabelled_heads()) == len(corpus.targets):
            label, row = next(iter(corpus.targets.values())).label, annotated.examples[0].row
            if label and not row.column(label):
                raise row.missing(label, "label")
        if corpus.group_by:
            require_column(annotated.examples, corpus.group_by, "group_by")
        corpus.held_out[split] = annotated
    for head, target in corpus.targets.items():
        if offers(target, NeedsDevRows) and corpus.train and not corpus.has_dev(head):
            raise PalmError(
                f"Head {head!r}: `{target.unfitted}` is fitted on labelled dev rows, and it has "
                "none. Give the task a `dev` file, or hold some out with `dev: 0.2`."
            )
    corpus.is_read = True

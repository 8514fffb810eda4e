"""A task's data, read and checked before any weights are loaded. No Paddle."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from palm.data.row import Row, Source
from palm.datasets.dataset import Dataset, learn_labels
from palm.errors import PalmError
from palm.inference.route import Route
from palm.inference.scoring import Annotated, require_column
from palm.readers.reader import Reader
from palm.targets import Target

File = str | os.PathLike[str]


@dataclass
class Corpus:
    """A task's files by split and, once `read_corpora` has run, what is in them."""

    reader: Reader
    targets: dict[str, Target]
    files: Mapping[str, File]
    group_by: str | None = None
    train: Dataset | None = None
    held_out: dict[str, Annotated] = field(default_factory=dict)
    is_read: bool = False

    def rows(self, split: str) -> Iterable[Row]:
        return self.reader.rows(Source(os.fspath(self.files[split])))

    def warnings(self) -> Iterator[str]:
        if self.train is not None:
            yield from self.train.warnings
        for split, annotated in self.held_out.items():
            yield from annotated.warnings()
            for head in annotated.unlabelled_heads():
                yield f"{self.files[split]} has no labels for head {head!r}, which gets no score."


def read_corpora(corpora: Iterable[Corpus], shares: Mapping[str, str]) -> None:
    """Learn the label sets, then encode every file. `shares` maps a head to the one it shares."""
    corpora = list(corpora)
    unread = [corpus for corpus in corpora if not corpus.is_read]
    for corpus in unread:
        corpus.reader.bind(corpus.targets)
        _learn(corpus, [head for head in corpus.targets if head not in shares])
    targets = {head: target for corpus in corpora for head, target in corpus.targets.items()}
    for corpus in unread:
        for head in [head for head in corpus.targets if head in shares]:
            _adopt_labels(corpus, head, shares[head], targets[shares[head]])
        _encode(corpus)


def _learn(corpus: Corpus, heads: list[str]) -> None:
    targets = {head: corpus.targets[head] for head in heads}
    if targets and "train" in corpus.files:
        learn_labels(corpus.files["train"], corpus.reader, targets)
    for head, target in targets.items():
        try:
            target.settle()
        except PalmError as error:
            raise PalmError(f"Head {head!r}: {error}") from error


def _adopt_labels(corpus: Corpus, head: str, owner: str, theirs: Target) -> None:
    corpus.targets[head] = type(theirs)(**{**theirs.options(), "label": corpus.targets[head].label})
    corpus.reader.bind(corpus.targets)
    try:
        _learn(corpus, [head])
    except PalmError as error:
        raise PalmError(
            f"Head {head!r} shares the labels of head {owner!r}, and its data does not fit them: "
            f"{error}"
        ) from error


def _encode(corpus: Corpus) -> None:
    if "train" in corpus.files:
        corpus.train = Dataset.read(corpus.files["train"], corpus.reader, corpus.targets)
    for split in [split for split in ("dev", "test") if split in corpus.files]:
        if "train" not in corpus.files and (first := next(iter(corpus.rows(split)), None)):
            corpus.reader.resolve(first)
        annotated = Annotated.read(corpus.rows(split), Route(corpus.reader, corpus.targets))
        if not annotated.examples:
            raise PalmError(f"{corpus.files[split]} has no rows. Add some, or remove `{split}`.")
        if split == "dev" and len(annotated.unlabelled_heads()) == len(corpus.targets):
            label, row = next(iter(corpus.targets.values())).label, annotated.examples[0].row
            if label and not row.column(label):
                raise row.missing(label, "label")
        if corpus.group_by:
            require_column(annotated.examples, corpus.group_by, "group_by")
        corpus.held_out[split] = annotated
    corpus.is_read = True

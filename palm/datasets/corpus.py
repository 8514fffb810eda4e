"""A task's data, read and checked before any weights are loaded. No Paddle."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from palm.data.row import Row
from palm.datasets.codec import Codec
from palm.datasets.dataset import Dataset, learn_labels
from palm.datasets.duplicates import row_key
from palm.datasets.holding_out import Leak, hold_out, label_columns, labelled_by_key, without_leaks
from palm.datasets.reader_defaults import check_keys, fit_to_encoder, fit_to_rows
from palm.datasets.rows import Rows
from palm.datasets.scoring import Annotated, require_column
from palm.datasets.split import Split
from palm.datasets.tagging_unit import fit_to_spans
from palm.errors import PalmError
from palm.hub import EncoderInput
from palm.readers.reader import Reader
from palm.targets import Target
from palm.targets.protocols import NeedsDevRows, offers
from palm.targets.vocabulary import Vocabulary


@dataclass(frozen=True)
class Rules:
    """How rows are read, divided and scored. A run keeps the rules that it began with.

    Args:
        fits_spans: Whether a tagger's unit and offsets follow from its training spans.
        separates_duplicates: Whether dev and test are kept clear of what is trained on.
        calibrates_dev: Whether thresholds are fitted for each evaluation, and not only at the end.
        updates_earlier: Whether `rename` edits a kept head, `start_from` keeps the heads that a job
            leaves out, and the earlier model teaches on real text and wherever it was right.
        sees_rare_labels: Whether class weights and skewed labels bear on which model is kept.
        fits_encoder: Whether long texts are read whole, and a reader's lengths and prefix follow
            from the rows and the encoder.
        tries_bi_encoders: Whether pairs are encoded apart where their labels speak for it.
    """

    fits_spans: bool = True
    separates_duplicates: bool = True
    calibrates_dev: bool = True
    updates_earlier: bool = True
    sees_rare_labels: bool = True
    fits_encoder: bool = True
    tries_bi_encoders: bool = True


@dataclass
class Corpus:
    """A task's files by split and, once `read_corpora` has run, what is in them."""

    reader: Reader
    targets: dict[str, Target]
    files: Mapping[str, Any]
    """Each is a `Split`, or what one is made from."""
    group_by: str | None = None
    dev_share: float | None = None
    """The share of the training file that is held out, in place of a dev file."""
    stratify: Sequence[str] | None = None
    split_by: str | None = None
    """A column whose equal values stay on one side of that split."""
    rules: Rules = Rules()
    encoder: EncoderInput = field(default_factory=EncoderInput)

    def __post_init__(self) -> None:
        self.reader_keys = dict(getattr(self.reader, "_keywords", {}))
        self.reader_keys.pop("tokenizer", None)
        self.reader_written = set(self.reader_keys)
        self._target_keys = {head: target.options() for head, target in self.targets.items()}
        self.written = {
            head: {*target._keywords, *filter(self._target_keys[head].get, target.label_sets)}
            for head, target in self.targets.items()
        }
        """The keys that the user has set for each target. Nothing inherited replaces them."""
        self._forget()

    def reset(self) -> None:
        """Go back to the reader and the targets as they were given, in order to read again."""
        if self.is_read:
            self.reader = type(self.reader)(self.reader.tokenizer, **self.reader_keys)
            self.targets = {h: type(t)(**self._target_keys[h]) for h, t in self.targets.items()}
        self._forget()

    def _forget(self) -> None:
        self.is_read = False
        self.inherited: object = None
        """Stands for what the reader and the targets have taken over from other models."""
        self.train: Dataset | None = None
        self.weak: Rows | None = None
        self.unlabelled: Rows | None = None
        self.held_out: dict[str, Annotated] = {}
        self.dev_rows: frozenset[int] = frozenset()
        """The rows of the training file that are held out, counted from 0."""
        self.leaks: dict[str, list[Leak]] = {}
        """The dev and test rows that are in training too."""
        self.found: list[str] = []
        """What the rows have settled that the user should hear of."""
        self.told_by_one_window: frozenset[str] = frozenset()
        """The heads whose labels follow from about one sentence of a long text."""

    @property
    def codec(self) -> Codec:
        return Codec(self.reader, self.targets)

    @property
    def labelled(self) -> Rows | None:
        """`train`, with the way back to its text."""
        return Rows(self.train, self.codec, lambda: self.rows("train")) if self.train else None

    def file(self, split: str) -> Split:
        return Split.of(self.files["train" if split == "dev" and self.dev_share else split])

    def rows(self, split: str) -> Iterable[Row]:
        """Once they are read, those of dev and test are just the ones that are scored."""
        if split in self.held_out:
            return (example.row.reread() for example in self.held_out[split].examples)
        rows = self.file(split).rows(self.reader)
        if not self.dev_rows or split not in ("train", "dev"):
            return rows
        return (row for at, row in enumerate(rows) if (at in self.dev_rows) == (split == "dev"))

    def has_dev(self, head: str) -> bool:
        return "dev" in self.held_out and head not in self.held_out["dev"].unlabelled_heads()

    def split(self) -> None:
        """Choose the rows to hold out, if a share is."""
        if self.dev_share is None:
            if self.stratify is not None or self.split_by is not None:
                key = "stratify" if self.split_by is None else "split_by"
                raise PalmError(f"`{key}` is for a `dev` that is a share, such as 0.2. Remove it.")
            return
        if "train" not in self.files:
            raise PalmError("`dev` is a share of the `train` file, and there is none. Name a file.")
        if self.stratify is None:
            self.stratify = label_columns(self.targets)
        self.dev_rows = hold_out(
            self.file("train"),
            self.reader,
            self.targets,
            self.dev_share,
            self.stratify,
            self.split_by,
            exact=not self.rules.separates_duplicates,
        )

    def warnings(self) -> Iterator[str]:
        yield from self.found
        for head, target in self.targets.items():
            if isinstance(target, Vocabulary) and self.files:
                yield from (f"Head {head!r} {warning}" for warning in target.unused_renames())
        if self.train is not None:
            yield from self.train.warnings
        for rows in filter(None, (self.weak, self.unlabelled)):
            yield from rows.dataset.warnings
        for split, annotated in self.held_out.items():
            yield from annotated.warnings()
            for head in annotated.unlabelled_heads():
                yield f"{self.file(split)} has no labels for head {head!r}, which gets no score."


def read_corpora(corpora: Iterable[Corpus], shares: Mapping[str, str]) -> None:
    """Learn the label sets, then encode every file. `shares` maps a head to the one it shares."""
    corpora = list(corpora)
    unread = [corpus for corpus in corpora if not corpus.is_read]
    for corpus in unread:
        corpus.reader.forget_choices()
        corpus.reader.bind(corpus.targets)
        check_keys(corpus.reader, corpus.reader_written)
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
    target = type(theirs)(**options | {key: ours[key] for key in own & ours.keys()})
    corpus.targets[head], target.merges = target, theirs.merges
    if isinstance(target, Vocabulary) and isinstance(theirs, Vocabulary):
        target.edit(theirs.edits)
        target.retired = theirs.retired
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


def _read_train(corpus: Corpus) -> Dataset:
    """It is encoded a second time if its lengths call for other windows, and some row has those."""
    reader, file = corpus.reader, corpus.file("train")
    train, before = Dataset.read(file, reader, corpus.targets, corpus.dev_rows), reader.options()
    if corpus.rules.fits_encoder:
        rows = partial(corpus.rows, "train")
        corpus.told_by_one_window = fit_to_rows(reader, corpus.encoder, train, rows)
    if reader.options() == before or train.windows_by_text.max() == 1:
        return train
    return Dataset.read(file, reader, corpus.targets, corpus.dev_rows)


def _encode(corpus: Corpus) -> None:
    if corpus.rules.fits_encoder:
        fit_to_encoder(corpus.reader, corpus.encoder)
    else:
        corpus.reader.choose(truncate=corpus.reader.encoder.pools)
    if "train" in corpus.files:
        if corpus.rules.fits_spans:
            corpus.found = [
                *corpus.found,
                *fit_to_spans(corpus.rows("train"), corpus.reader, corpus.targets),
            ]
        corpus.train = _read_train(corpus)
    given = {*corpus.files, *["dev"] * bool(corpus.dev_rows)}
    for split in [split for split in ("dev", "test") if split in given]:
        if "train" not in corpus.files and (first := next(iter(corpus.rows(split)), None)):
            corpus.reader.resolve(first)
        annotated = Annotated.read(corpus.rows(split), corpus.codec)
        if not annotated.examples:
            raise PalmError(f"{corpus.file(split)} has no rows. Add some, or remove `{split}`.")
        if split == "dev" and len(annotated.unlabelled_heads()) == len(corpus.targets):
            label, row = next(iter(corpus.targets.values())).label, annotated.examples[0].row
            if label and not row.column(label):
                raise row.missing(label, "label")
        if corpus.group_by:
            require_column(annotated.examples, corpus.group_by, "group_by")
        corpus.held_out[split] = annotated
    if "train" in corpus.files:
        leave_out_leaks([corpus], corpus, "the training data")
    for head, target in corpus.targets.items():
        if offers(target, NeedsDevRows) and corpus.train and not corpus.has_dev(head):
            raise PalmError(
                f"Head {head!r}: `{target.unfitted}` is fitted on labelled dev rows, and it has "
                "none. Give the task a `dev` file, or hold some out with `dev: 0.2`."
            )
    corpus.is_read = True


def leave_out_other_tasks_rows(corpora: Collection[Corpus], others: Iterable[Corpus]) -> None:
    """A text's labels for one task can give away its labels for another."""
    for other in others:
        if "train" in other.files and any(target.label for target in other.targets.values()):
            scored = [one for one in corpora if one is not other and one.rules.separates_duplicates]
            leave_out_leaks(scored, other, "another task's training data")


def leave_out_leaks(corpora: Collection[Corpus], trained: Corpus, what: str) -> None:
    """Score no row that `trained` trains on, unless there is no other, as when `dev` is `train`."""
    keyed = [
        (corpus, split, [(row_key(row, corpus.reader), row) for row in corpus.rows(split)])
        for corpus in corpora
        for split in corpus.held_out
    ]
    wanted = {key for *_, rows in keyed for key, _ in rows}
    known = labelled_by_key(wanted, trained.rows("train"), trained.reader, trained.targets)
    for corpus, split, rows in keyed:
        noted = {id(leak.row) for leak in corpus.leaks.setdefault(split, [])}
        if leaks := [Leak(row, known[key]) for key, row in rows if key in known]:
            corpus.leaks[split] += [leak for leak in leaks if id(leak.row) not in noted]
            _leave_out(corpus, split, leaks, what)


def _leave_out(corpus: Corpus, split: str, leaks: Sequence[Leak], what: str) -> None:
    annotated, (row, trained) = corpus.held_out[split], leaks[0]
    if corpus.rules.separates_duplicates and (rest := without_leaks(annotated, leaks)):
        corpus.held_out[split], effect = rest, f"left out of the {split} scores"
    else:
        effect = f"and so flatter the {split} scores"
    against = f" of {trained.source.name}" * (trained.source.name != row.source.name)
    corpus.found.append(
        f"{row.source.name}: rows that overlap with {what}, {effect}: "
        f"{len(leaks):,} (first at {row.source.unit} {row.line}, against "
        f"{trained.line}{against})"
    )

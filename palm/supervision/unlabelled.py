"""Reading all that tasks learn from: labelled rows, weakly labelled rows and unlabelled text."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping

import numpy as np

from palm.data.row import Row, Source
from palm.datasets.corpus import Corpus, leave_out_other_tasks_rows, read_corpora
from palm.datasets.dataset import Dataset, learn_labels, open_rows
from palm.datasets.duplicates import row_key
from palm.datasets.packing import pack
from palm.datasets.rows import Rows
from palm.datasets.split import Split
from palm.errors import PalmError
from palm.inference.inputs import file_rows
from palm.targets import Target
from palm.targets.spelling import shown
from palm.targets.vocabulary import Vocabulary

Read = Callable[[Corpus, list[Source]], Iterator[Row]]
"""Gives a file's rows, and adds their sources to the list."""

_SCORED_TOO = "rows that are dev or test rows too, left out so that the scores hold"


def read_all(corpora: Collection[Corpus], shares: Mapping[str, str]) -> None:
    """Those that are not read yet. `shares` maps a head to the one that it shares."""
    unread = [corpus for corpus in corpora if not corpus.is_read]
    weak_counts: dict[str, Counter[str]] = {}
    for corpus in [corpus for corpus in unread if "weak" in corpus.files]:
        # Weak rows may have labels that the few gold ones lack.
        owners = {head: target for head, target in corpus.targets.items() if head not in shares}
        _observe_weak(corpus, owners)
        weak_counts |= {h: t.counts.copy() for h, t in owners.items() if isinstance(t, Vocabulary)}
    read_corpora(corpora, shares)
    for corpus in unread:
        corpus.weak = _encode(corpus, "weak", _weak_rows)
        read_unlabelled(corpus)
        corpus.found += _only_weak_labels(corpus, weak_counts)
    leave_out_other_tasks_rows(unread, corpora)


def _observe_weak(corpus: Corpus, targets: Mapping[str, Target]) -> None:
    """The file need label only some of the heads."""
    named = {head: target.label for head, target in targets.items() if target.label}
    labelled: set[str] = set()
    for row in open_rows(corpus.file("weak"), corpus.reader, targets)[1]:
        labelled |= {head for head, label in named.items() if row.value(label) not in (None, "")}
    # With no label at all, this names the column that is missing.
    learn_labels(corpus.file("weak"), corpus.reader, {h: targets[h] for h in labelled or targets})


def _only_weak_labels(corpus: Corpus, weak: Mapping[str, Counter[str]]) -> Iterator[str]:
    """A language model's "I cannot tell" would otherwise become a class unnoticed."""
    for head, target in corpus.targets.items() if corpus.train else ():
        if head not in weak or "labels" in corpus.written[head]:
            continue
        assert isinstance(target, Vocabulary)
        if only := [label for label, count in weak[head].items() if target.counts[label] == count]:
            yield (
                f"Head {head!r} takes the labels {shown(only)} from `weak` alone. If any is no "
                "real label, drop it with `rename: {NAME: null}`."
            )


def read_unlabelled(corpus: Corpus) -> None:
    """Once its other files are read."""
    corpus.unlabelled = _encode(corpus, "unlabelled", _unlabelled_rows)


def without_scored_rows(corpus: Corpus, rows: Rows) -> tuple[Rows | None, list[str]]:
    """Those that do not have the text of a dev or test row, and a count of the others."""
    scored, kept = _scored_keys(corpus), []
    if not scored:
        return rows, []
    sources: dict[str, Source] = {}
    for at, row in enumerate(rows.each()):
        if row_key(row, corpus.reader) in scored:
            source = sources.setdefault(row.source.name, Source(row.source.name, row.source.unit))
            source.note(f"unlabelled {_SCORED_TOO}", row.line)
        else:
            kept.append(at)
    warnings = [warning for source in sources.values() for warning in source.warnings()]
    return rows.subset(np.array(kept)) if kept else None, warnings


def _scored_keys(corpus: Corpus) -> set[bytes]:
    held_out = corpus.held_out.values() if corpus.rules.separates_duplicates else ()
    return {row_key(example.row, corpus.reader) for held in held_out for example in held.examples}


def _encode(corpus: Corpus, split: str, read: Read) -> Rows | None:
    if split not in corpus.files:
        return None
    scored = _scored_keys(corpus)

    def rows(sources: list[Source]) -> Iterator[Row]:
        for row in read(corpus, sources):
            if scored and row_key(row, corpus.reader) in scored:
                row.note(_SCORED_TOO)
            else:
                yield row

    sources: list[Source] = []
    arrays = pack(rows(sources), corpus.reader, corpus.targets)
    if not arrays:
        only = " but those of dev and test" * any(source.notes for source in sources)
        raise PalmError(f"{corpus.file(split)} has no rows{only}. Add some, or remove `{split}`.")
    for source in sources if split == "unlabelled" else ():
        # That heads find no labels here is no news.
        source.notes = {what: n for what, n in source.notes.items() if not what.endswith("skips")}
    dataset = Dataset(sources, arrays, corpus.reader, corpus.targets)
    return Rows(dataset, corpus.codec, lambda: rows([]))


def _weak_rows(corpus: Corpus, sources: list[Source]) -> Iterator[Row]:
    split = corpus.file("weak")
    sources += split.sources()
    return split.rows(corpus.reader, sources)


def _unlabelled_rows(corpus: Corpus, sources: list[Source]) -> Iterator[Row]:
    """A file is read as `predict` would read it, as it need not be laid out as `train` is."""
    split = corpus.file("unlabelled")
    for part, source in zip(split.parts, split.sources(), strict=True):
        if isinstance(part, str):
            source, rows = file_rows(part, [corpus.codec])
        else:
            rows = Split(part).rows(corpus.reader, [source])
        sources.append(source)
        for row in (_without_labels(row, corpus) for row in rows):
            # A row that lacks the column is a mistake, which the reader names.
            column = row.column(corpus.reader.text or "text")
            if corpus.rules.separates_duplicates and column and row[column] in (None, ""):
                row.note("rows with no text, left out")
            else:
                yield row


def _without_labels(row: Row, corpus: Corpus) -> Row:
    if corpus.reader.text is None:
        corpus.reader.resolve(row)
    if (text := corpus.reader.text) and not row.column(text) and (plain := row.column("text")):
        row[text] = row[plain]
    for label in dict.fromkeys(target.label for target in corpus.targets.values()):
        if (column := label and row.column(label)) and row.pop(column) not in (None, ""):
            row.note(f"rows whose {label!r} is not used, as the file is `unlabelled`")
    return row

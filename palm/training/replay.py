"""The texts that a kept head was trained on, where their files are still there unchanged."""

import heapq
from collections.abc import Iterator
from itertools import chain
from typing import Any

from palm.config.loading import read_yaml
from palm.config.paths import anchor_paths
from palm.data.row import Row, Source
from palm.datasets.corpus import Corpus, leave_out_leaks
from palm.datasets.duplicates import row_key
from palm.datasets.rows import Rows
from palm.inference.manifest import Manifest
from palm.training.run.folder import RunFolder
from palm.training.run.reopening import reopen

_MOST_ROWS = 10_000


def earlier_rows(earlier: Manifest, head: str, corpus: Corpus) -> Rows | None:
    """Without their labels, and less those that the task has in a labelled file of its own."""
    reader = corpus.reader
    own = (corpus.rows(split) for split in ("train", *corpus.held_out))
    seen = {row_key(row, reader) for row in chain.from_iterable(own)}

    def unseen() -> Iterator[tuple[bytes, list[Any]]]:
        for theirs in _training_data(earlier, head):
            columns = [name for name in (theirs.reader.text, theirs.reader.text_pair) if name]
            for row in theirs.rows("train"):
                texts = [row.value(column) for column in columns]
                if all(texts) and (key := row_key(row, theirs.reader)) not in seen:
                    seen.add(key)
                    yield key, texts

    # The keys are hashes, so the smallest are a fair sample, and always the same one.
    drawn = heapq.nsmallest(_MOST_ROWS, unseen())
    source, columns = Source("the earlier rows", unit="row"), (reader.text, reader.text_pair)
    rows = [
        Row(zip(filter(None, columns), texts, strict=True), source, at)
        for at, (_, texts) in enumerate(drawn, start=1)
    ]
    return Rows.of(source.name, corpus.codec, lambda: rows) if rows else None


def leave_out_earlier_rows(earlier: Manifest, head: str, corpus: Corpus) -> None:
    """A kept head is not scored on rows that an earlier version of it was trained on."""
    for theirs in _training_data(earlier, head) if corpus.held_out else ():
        leave_out_leaks([corpus], theirs, "the earlier model's training data")


def _training_data(model: Manifest | None, head: str) -> Iterator[Corpus]:
    """Of each version in turn, back to the first that had the head."""
    while model and head in model.heads():
        task = next(name for name, saved in model.tasks.items() if head in saved.heads)
        if corpus := reopen(model)[task].training_data(model.codecs()[task]):
            yield corpus
        model = _parent(model)


def _parent(model: Manifest) -> Manifest | None:
    """The model that its run's job names, if that is still the one that it came from."""
    run = RunFolder(model.folder.absolute().parent)
    if not (model.provenance.ancestors and run.job.is_file()):
        return None
    job, _ = read_yaml(run.job)
    anchor_paths(job, lambda _: run.path)
    named = job.get("extend") or job.get("start_from")
    parent = Manifest.find(named["model"]) if isinstance(named, dict) else None
    is_same = parent and parent.checksum == model.provenance.ancestors[-1]
    return parent if parent and is_same and {*parent.plugins} <= {*model.plugins} else None

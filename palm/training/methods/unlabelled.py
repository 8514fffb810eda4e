"""Rows with no labels, which follow a task's training rows for a teacher to label. No Paddle."""

from collections.abc import Iterator

from palm.data.row import Row, Source
from palm.datasets.codec import Codec
from palm.datasets.corpus import Corpus, File
from palm.datasets.dataset import Dataset
from palm.datasets.packing import pack
from palm.errors import PalmError
from palm.inference.inputs import file_rows


def add_rows(corpus: Corpus, file: File) -> None:
    """Append a file's rows to the training data of a corpus that has been read."""
    corpus.files = {**corpus.files, "unlabelled": file}
    _append(corpus, *_open(corpus))


def add_made_up_rows(corpus: Corpus, rows: list[Row]) -> None:
    corpus.made_up += rows
    _append(corpus, rows[0].source, iter(rows))


def _append(corpus: Corpus, source: Source, rows: Iterator[Row]) -> None:
    arrays = pack(rows, corpus.reader, corpus.targets)
    if not arrays:
        raise PalmError(f"{source.name} has no rows. Add some, or remove `unlabelled`.")
    # That heads find no labels here is no news.
    source.notes = {what: seen for what, seen in source.notes.items() if not what.endswith("skips")}
    added = Dataset(source, arrays, corpus.reader, corpus.targets)
    corpus.train = added if corpus.train is None else corpus.train.followed_by(added)


def training_rows(corpus: Corpus) -> Iterator[Row]:
    """The rows of `corpus.train`, read again and in its order."""
    if "train" in corpus.files:
        yield from corpus.rows("train")
    if "unlabelled" in corpus.files:
        yield from _open(corpus)[1]
    yield from corpus.made_up


def _open(corpus: Corpus) -> tuple[Source, Iterator[Row]]:
    source, rows = file_rows(corpus.files["unlabelled"], [Codec(corpus.reader, corpus.targets)])
    return source, (_without_labels(row, corpus) for row in rows)


def _without_labels(row: Row, corpus: Corpus) -> Row:
    if "train" not in corpus.files and corpus.reader.text is None:
        corpus.reader.resolve(row)
    for label in dict.fromkeys(target.label for target in corpus.targets.values()):
        if (column := label and row.column(label)) and row.pop(column) not in (None, ""):
            row.note(f"rows whose {label!r} is not used, as the file is `unlabelled`")
    return row

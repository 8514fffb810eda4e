"""Rows with no labels, for a teacher to label: from a file, or made up."""

import random
from collections.abc import Iterator, Sequence
from itertools import islice

from palm.data.row import Row, Source
from palm.datasets.corpus import Corpus
from palm.datasets.dataset import Dataset
from palm.datasets.packing import pack
from palm.datasets.rows import Rows
from palm.datasets.split import Split
from palm.errors import PalmError
from palm.inference.inputs import file_rows
from palm.readers.cells import as_string
from palm.readers.splitting import split_words
from palm.targets.spelling import as_words

_MADE_UP_ROWS, _ROWS_A_LABEL, _MOST_ROWS = 200, 3, 2000
_COMMON_TOKENS, _COMMONEST_WORDS = 10_000, 150


def read_unlabelled(corpus: Corpus) -> None:
    """Encode the `unlabelled` file of a corpus whose other files have been read."""
    if "unlabelled" not in corpus.files or corpus.unlabelled:
        return
    sources: list[Source] = []
    arrays = pack(_rows(corpus, sources), corpus.reader, corpus.targets)
    if not arrays:
        name = corpus.file("unlabelled")
        raise PalmError(f"{name} has no rows. Add some, or remove `unlabelled`.")
    for source in sources:
        # That heads find no labels here is no news.
        source.notes = {what: n for what, n in source.notes.items() if not what.endswith("skips")}
    dataset = Dataset(sources, arrays, corpus.reader, corpus.targets)
    corpus.unlabelled = Rows(dataset, corpus.codec, lambda: _rows(corpus, []))


def _rows(corpus: Corpus, sources: list[Source]) -> Iterator[Row]:
    """A file is read as `predict` would read it, as it need not be laid out as `train` is."""
    split = corpus.file("unlabelled")
    for part, source in zip(split.parts, split.sources(), strict=True):
        if isinstance(part, str):
            source, rows = file_rows(part, [corpus.codec])
        else:
            rows = Split(part).rows(corpus.reader, [source])
        sources.append(source)
        yield from (_without_labels(row, corpus) for row in rows)


def _without_labels(row: Row, corpus: Corpus) -> Row:
    if "train" not in corpus.files and corpus.reader.text is None:
        corpus.reader.resolve(row)
    for label in dict.fromkeys(target.label for target in corpus.targets.values()):
        if (column := label and row.column(label)) and row.pop(column) not in (None, ""):
            row.note(f"rows whose {label!r} is not used, as the file is `unlabelled`")
    return row


def make_up_rows(corpus: Corpus, old_labels: Sequence[str]) -> Rows:
    """For pseudo-rehearsal: strings of words that mean little, but show where old answers lie.

    Each is as long as a real row, and mixes an old label's name with common words. Of the real
    rows' words only the commonest are used, as any other may be what marks a new label.
    """
    reader, draw, source = corpus.reader, random.Random(0), Source("made-up rows", unit="row")
    columns = [column for column in (reader.text, reader.text_pair) if column]
    real = [
        [_words(as_string(row.value(c) or "")) for c in columns]
        for row in islice(corpus.rows("train"), _MOST_ROWS)
    ]
    tokens = map(reader.tokenizer.token, range(min(_COMMON_TOKENS, reader.tokenizer.vocab_size)))
    # Vocabularies list their letters, and then their words with the commonest first.
    known = [word for token in tokens if (word := token.lstrip("\u2581\u0120")).isalpha()]
    commonest = set(islice((word for word in known if len(word) > 1), _COMMONEST_WORDS))
    used = [word.lower() for texts in real for words in texts for word in words]
    seen, common = [word for word in used if word in commonest], sorted(set(known) - set(used))
    rows = []
    for at in range(min(max(_MADE_UP_ROWS, _ROWS_A_LABEL * len(old_labels)), _MOST_ROWS)):
        name = as_words(old_labels[at % len(old_labels)]).split()
        pools = [pool for pool in (seen, common, name) if pool]
        texts = [
            " ".join(draw.choice(draw.choice(pools)) for _ in words or "a")
            for words in draw.choice(real)
        ]
        rows.append(Row(zip(columns, texts, strict=True), source, at + 1))
    return Rows.of(source.name, corpus.codec, lambda: rows)


def _words(text: str) -> list[str]:
    return [text[start:end] for start, end in split_words(text, None)]

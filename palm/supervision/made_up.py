"""Made-up rows, for a teacher to label when no real text is at hand."""

import random
from collections.abc import Sequence
from itertools import islice

from palm.data.row import Row, Source
from palm.datasets.corpus import Corpus
from palm.datasets.rows import Rows
from palm.readers.cells import as_string, read_text
from palm.readers.splitting import split_words
from palm.targets.spelling import as_words

_MADE_UP_ROWS, _ROWS_A_LABEL, _MOST_ROWS = 200, 3, 2000
_COMMON_TOKENS, _COMMONEST_WORDS = 10_000, 150
_SPLICES_A_LABEL, _SPLICED_CHARACTERS = 4, 300


def made_up_count(old_labels: Sequence[str]) -> int:
    return min(max(_MADE_UP_ROWS, _ROWS_A_LABEL * len(old_labels)), _MOST_ROWS)


def make_up_rows(corpus: Corpus, old_labels: Sequence[str]) -> Rows:
    """For pseudo-rehearsal: strings of words that mean little, but show where old answers lie.

    Each is as long as a real row, and mixes an old label's name with common words. Of the real
    rows' words only the commonest are used, as any other may be what marks a new label.
    """
    reader, draw, source = corpus.reader, random.Random(0), Source("made-up rows", unit="row")
    columns = [column for column in (reader.text, reader.text_pair) if column]
    real = [
        [_words(row, column) for column in columns]
        for row in islice(corpus.rows("train"), _MOST_ROWS)
    ]
    tokens = map(reader.tokenizer.token, range(min(_COMMON_TOKENS, reader.tokenizer.vocab_size)))
    # Vocabularies list their letters, and then their words with the commonest first.
    known = [word for token in tokens if (word := token.lstrip("\u2581\u0120")).isalpha()]
    commonest = set(islice((word for word in known if len(word) > 1), _COMMONEST_WORDS))
    used = [word.lower() for texts in real for words in texts for word in words]
    seen, common = [word for word in used if word in commonest], sorted(set(known) - set(used))
    rows = []
    for at in range(made_up_count(old_labels)):
        name = as_words(old_labels[at % len(old_labels)]).split()
        pools = [pool for pool in (seen, common, name) if pool]
        texts = [
            " ".join(draw.choice(draw.choice(pools)) for _ in words or "a")
            for words in draw.choice(real)
        ]
        rows.append(Row(zip(columns, texts, strict=True), source, at + 1))
    return Rows.of(source.name, corpus.codec, lambda: rows)


def splice_rows(real: Rows, names: Sequence[str], seed: int) -> Rows:
    """Each label's name twice, and a few texts a label that begin as one row and end as another.

    A teacher's answers to them show the boundaries between its classes, as a few rows cannot.
    """
    reader, draw = real.codec.reader, random.Random(seed)
    texts = (one.text[:_SPLICED_CHARACTERS] for chunk in real.examples() for one in chunk)
    split = [(text, words) for text in texts if (words := split_words(text))]
    made = [*names, *names]
    for _ in range(min(_SPLICES_A_LABEL * len(names), _MOST_ROWS) if split else 0):
        (first, its_words), (second, other_words) = draw.choices(split, k=2)
        end, start = draw.choice(its_words)[1], draw.choice(other_words)[0]
        made.append(f"{first[:end]} {second[start:]}")
    source = Source("spliced rows", unit="row")
    rows = [Row({reader.text or "text": text}, source, line) for line, text in enumerate(made, 1)]
    return Rows.of(source.name, real.codec, rows.copy)


def _words(row: Row, column: str) -> list[str]:
    text = as_string(read_text(row, own)) if (own := row.column(column)) else ""
    return [text[start:end] for start, end in split_words(text, None)]

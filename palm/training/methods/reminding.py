"""A kept head that gains labels from a few rows is reminded of its old ones by the earlier model.

The old data is gone and the new rows may all have the new label, so the earlier model also labels
made-up rows: strings of words that mean little, but that show where its answers lie.
"""

import random
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from palm.attrs import IGNORE
from palm.data.row import Row, Source
from palm.datasets.corpus import Corpus
from palm.datasets.dataset import Batch
from palm.readers.cells import as_string
from palm.readers.splitting import split_words
from palm.targets.spelling import as_words
from palm.training.loop import Loop
from palm.training.methods.distillation import Distillation
from palm.training.task import Task

_MADE_UP_ROWS, _ROWS_A_LABEL, _MOST_ROWS = 200, 3, 2000
_COMMON_TOKENS, _COMMONEST_WORDS = 10_000, 150
_TEACHER_SHARE = 0.5


class Reminder(Distillation):
    """The earlier model teaches wherever a row's label is not one of the `gained`."""

    _warns = False  # That the teacher lacks the new labels is no news.

    def __init__(self, student: str, model: str | Path, head: str, gained: Sequence[str]) -> None:
        shares = {"weight": _TEACHER_SHARE, "final_weight": _TEACHER_SHARE}
        super().__init__(student, model, head=head, allow_plugins=True, **shares)
        self.gained = gained

    def on_batch(self, trainer: Loop, task: Task, batch: Batch) -> None:
        super().on_batch(trainer, task, batch)
        if self.student not in task.heads:
            return
        target, labels = self._teaching.student, batch.labels[self.student]
        given, taught = labels["labels"], labels["teacher_share"]
        new = [target.ids[label] for label in self.gained]
        # Rows that never have an old label were annotated for the new ones alone.
        only_new = target.counts.keys() <= {*self.gained, "O"}
        if self._teaching.form == "sigmoid":
            # The lesson for a new label is 0, which holds for made-up rows.
            taught[:, new] = np.isnan(given[:, new])
            if only_new:
                given[:, np.delete(np.arange(given.shape[1]), new)] = np.nan
            return
        taught[np.isin(given, new)] = 0
        if only_new:
            open_to_teacher = (given != IGNORE) & (taught > 0)
            given[open_to_teacher] = labels["teacher"].argmax(axis=-1)[open_to_teacher]


def make_up_rows(corpus: Corpus, old_labels: Sequence[str]) -> list[Row]:
    """Each is as long as a real row, and mixes an old label's name with common words.

    Of the real rows' words only the commonest are used, as any other may be what marks a new label.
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
    return rows


def labels_in_dev(corpus: Corpus, head: str) -> set[str]:
    target = corpus.targets[head]
    counter: Any = type(target)(**target.options() | {"labels": None})
    for example in corpus.held_out["dev"].examples if corpus.has_dev(head) else ():
        counter.observe(example.row)
    return set(counter.counts)


def _words(text: str) -> list[str]:
    return [text[start:end] for start, end in split_words(text, None)]

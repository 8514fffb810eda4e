"""The reader's keys that follow from the encoder and the training rows, where they are not set."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from copy import copy

import numpy as np

from palm.data.example import Example
from palm.data.row import Row
from palm.datasets.dataset import Dataset
from palm.datasets.key_tokens import label_matrix, one_window_tells
from palm.errors import PalmError
from palm.hub import EncoderInput
from palm.readers.encodings.text import TextEncoding
from palm.readers.reader import Reader
from palm.targets import Classes, LabelSets, Target, Values, Vectors

_LONGEST = 512
"""Longer windows cost more for each token, and one sentence counts for less in them."""
_SENTENCE = 16
"""The tokens of text in the smallest window that is chosen."""
_MOST_ROWS, _MOST_WINDOWS = 500, 50_000
"""Of the sample in which telling windows are sought."""


def check_keys(reader: Reader, written: Collection[str]) -> None:
    """Refuse those of the user's keys that would do nothing for the task's heads."""
    pools = any(target.window_pooling for target in reader.targets.values())
    idle = [] if pools or not reader.truncate else ["truncate"]
    if isinstance(reader.encoder, TextEncoding) and not reader.encoder.pools:
        idle += [key for key in ("stride", "window") if not reader.is_open(key)]
    for key in [key for key in idle if key in written]:
        why = "beside `truncate`" if pools else "as no head of the task pools a text's windows"
        raise PalmError(f"`reader.{key}` has no effect {why}. Remove it.")


def fit_to_encoder(reader: Reader, encoder: EncoderInput) -> None:
    """A sentence encoder's length and prompts are those of its vectors for whole texts."""
    if not isinstance(reader.encoder, TextEncoding):
        return
    vectors = [target for target in reader.targets.values() if isinstance(target, Vectors)]
    length = encoder.trained_length if vectors else None
    reader.choose(
        max_length=min(length or TextEncoding.default_length, _longest(encoder)),
        prefix=encoder.prefix,
    )
    if vectors and vectors[0].kind == "pairs" and reader.is_open("prefix") and encoder.search:
        reader.choose(prefix=encoder.search[0], pair_prefix=encoder.search[1])


def fit_to_rows(
    reader: Reader, encoder: EncoderInput, train: Dataset, rows: Callable[[], Iterable[Row]]
) -> frozenset[str]:
    """Choose the windows' size. Gives the heads whose labels one short window gives away.

    `train` was read before this choice.
    """
    encoding = reader.encoder
    if not (isinstance(encoding, TextEncoding) and encoding.pools):
        return frozenset()
    counts, specials = train.windows_by_text, encoding.tokenizer.single.size
    further = int(np.percentile(counts, 95, method="higher")) - 1
    can_shorten = type(encoding) is TextEncoding and not reader.text_pair
    can_shorten &= all(isinstance(t, Classes | LabelSets | Values) for t in reader.targets.values())
    is_open = reader.is_open("window") and reader.is_open("stride")
    if not further:
        # A long text is then read in windows like the texts that the model knows.
        usual = int(np.percentile(train.window_lengths, 95, method="higher"))
        usual = max(usual, _SENTENCE + specials)
        if can_shorten and is_open and usual < min(reader.max_length, TextEncoding.default_length):
            reader.choose(window=usual)
        return frozenset()
    if can_shorten and np.median(counts) > 1 and reader.max_length >= _SENTENCE + specials:
        short = copy(reader)
        short.encoder = TextEncoding(encoding.tokenizer, reader.targets, _SENTENCE + specials)
        short.encoder.pools = True
        if _tells_every_head(reader.targets, sample_examples(short, rows(), len(train))):
            if is_open:
                reader.choose(max_length=_SENTENCE + specials, window=_SENTENCE + specials)
            return frozenset(reader.targets)
    if reader.is_open("window"):
        needed = reader.max_length + further * encoding.stride_for(reader.max_length - specials)
        step = TextEncoding.default_length
        reader.choose(max_length=min(math.ceil(needed / step) * step, _longest(encoder)))
    return frozenset()


def sample_examples(reader: Reader, rows: Iterable[Row], count: int) -> list[Example]:
    """Rows from all over a file of `count` rows, as many as are quick to encode."""
    drawn = np.random.default_rng(0).permutation(count)[:_MOST_ROWS].tolist()
    places = {row: place for place, row in enumerate(drawn)}
    some = sorted((places[at], row) for at, row in enumerate(rows) if at in places)
    examples, windows = [], 0
    for _, row in some:
        examples += reader.encode([row.reread()])
        if (windows := windows + len(examples[-1].windows)) > _MOST_WINDOWS:
            break
    return examples


def _tells_every_head(targets: Mapping[str, Target], examples: list[Example]) -> bool:
    return all(one_window_tells(*label_matrix(target, examples)) for target in targets.values())


def _longest(encoder: EncoderInput) -> int:
    return min(filter(None, (encoder.positions, encoder.trained_length, _LONGEST)))

"""Sentence vectors of a frozen encoder, cached between commands. No Paddle."""

import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

import numpy as np

from palm.attrs import Arrays
from palm.data.example import Window
from palm.datasets import cache
from palm.readers.reader import Reader

Encode = Callable[[Arrays], np.ndarray]
"""Gives a vector for each window of a padded batch."""

_BATCH_TOKENS = 256
_MOST_CACHED = 100_000
_SECONDS_A_DAY = 86_400


def sentence_vectors(
    encode: Encode, identity: str, reader: Reader, windows: Sequence[Window]
) -> np.ndarray:
    """The vectors [N, H] of one or more windows.

    A window's vector is the same to the bit whichever others are encoded with it, so a run does
    not depend on what the cache holds.

    Args:
        identity: Names all that `encode` depends on: weights, pooling and arithmetic.
    """
    name = "vectors-" + hashlib.sha256(identity.encode()).hexdigest()[:40]
    stored, _ = cache.load(name) or (
        dict.fromkeys(("keys", "vectors", "days"), np.empty(0, np.uint8)),
        "",
    )
    stored_keys = [key.tobytes() for key in stored["keys"]]
    known = dict(zip(stored_keys, stored["vectors"], strict=True))
    keys = [window_key(window) for window in windows]
    missing = {key: window for key, window in zip(keys, windows, strict=True) if key not in known}
    for batch, size in _batches(missing):
        filled = [missing[batch[at % len(batch)]] for at in range(size)]
        known.update(zip(batch, encode(reader.pad(filled)), strict=False))

    # Each vector expires by itself, as new texts would keep the whole entry alive for ever.
    today = int(time.time() // _SECONDS_A_DAY)
    before = dict(zip(stored_keys, map(int, stored["days"]), strict=True))
    used = dict.fromkeys(keys, today)
    used |= {k: day for k, day in before.items() if k not in used and today - day < cache.MAX_DAYS}
    if used != before:
        kept = list(used)[:_MOST_CACHED]
        arrays: Arrays = {
            "keys": np.frombuffer(b"".join(kept), np.uint8).reshape(len(kept), -1),
            "vectors": np.array([known[key] for key in kept], np.float32),
            "days": np.array([used[key] for key in kept]),
        }
        cache.save(name, arrays)
    return np.array([known[key] for key in keys], np.float32)


def text_means(vectors: np.ndarray, counts: Sequence[int]) -> np.ndarray:
    """The mean of each text's windows, for a model that takes one vector for a text."""
    if len(counts) == len(vectors):
        return vectors
    sizes = np.array(counts)
    return np.add.reduceat(vectors, np.cumsum(sizes) - sizes) / sizes[:, None].astype(np.float32)


def window_key(window: Window) -> bytes:
    """A digest of its tokens. Commands that sample the lowest find each other's vectors cached."""
    content = repr((window.ids, window.types, window.extra))
    return hashlib.blake2b(content.encode(), digest_size=16).digest()


def _batches(windows: dict[bytes, Window]) -> Iterator[tuple[list[bytes], int]]:
    """The keys of windows of one length, and the size to which their batch must be filled.

    A matrix product rounds by its shape, so a batch's shape follows from that length alone.
    """

    def length_of(key: bytes) -> int:
        return len(windows[key].ids)

    for length, group in groupby(sorted(windows, key=length_of), length_of):
        keys, size = list(group), max(_BATCH_TOKENS // max(length, 1), 1)
        yield from ((keys[at : at + size], size) for at in range(0, len(keys), size))

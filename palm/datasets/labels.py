"""A head's labels for all the windows of a data set."""

from collections.abc import Sequence
from itertools import compress
from math import prod

import numpy as np

from palm.attrs import BATCH, TOKENS, Arrays, Attr
from palm.data.example import Example
from palm.data.padding import padded
from palm.datasets.arrays import Runs, Shelf, padding_of
from palm.errors import PalmError
from palm.targets.target import Target


class Labels:
    """Gives a head's labels for any windows, with IGNORE or NaN where there are none."""

    def __init__(self, head: str, target: Target, arrays: Arrays) -> None:
        self._attrs = dict(target.label_attrs)
        self._values = {name: arrays[f"labels/{head}/{name}"] for name in self._attrs}
        self._runs = {
            name: Runs(arrays[f"label_lengths/{head}/{name}"])
            for name, attr in self._attrs.items()
            if _varying(attr)
        }
        self._present = arrays[f"labelled_windows/{head}"]
        self.rows = int(arrays[f"labelled_rows/{head}"].sum())

    def any_in(self, windows: np.ndarray) -> bool:
        return bool(self._present[windows].any())

    def batch(self, windows: np.ndarray, tokens: np.ndarray) -> Arrays:
        """`tokens` is the mask of the windows' real tokens."""
        batch = {}
        for name, attr in self._attrs.items():
            if name in self._runs:
                real, places = self._runs[name].select(windows)
                if attr.shape[1] == TOKENS:
                    real = tokens & self._present[windows, None]
                if _varying(attr) == 2:
                    real = real[:, :, None] & real[:, None, :]
                values = self._values[name][places]
                batch[name] = padded(values, real, attr.dtype, padding_of(attr.dtype))
            else:
                batch[name] = self._values[name][windows].astype(attr.dtype)
        return batch


def shelve_labels(shelf: Shelf, head: str, target: Target, examples: Sequence[Example]) -> None:
    """Add the labels of these examples to what `Labels` will read."""
    attrs = target.label_attrs
    given: list[Arrays] = []
    present: list[bool] = []
    rows, pools = 0, target.window_pooling is not None
    for example in examples:
        gold = target.gold(example)
        own = [] if gold is None else target.encode(gold, example)
        left_out = len(example.windows) - len(own)
        if left_out < 0:
            raise _misfit(head, "gave labels for more windows than the row has")
        if gold is None:
            note_unlabelled(example, head, target)
        rows += gold is not None
        given += own
        if pools and left_out:
            firsts = [text.start for text in example.texts[: len(own)]]
            if len(firsts) < len(own):
                raise _misfit(head, "pools its windows, but gave labels for more than each text")
            present += [at in firsts for at in range(len(example.windows))]
        else:
            # A target with no arrays finds its labels in the inputs, and so in every window.
            present += [True] * len(own) + [gold is not None and not attrs] * left_out

    has_labels = np.array(present, bool)
    shelf.add(f"labelled_windows/{head}", has_labels)
    shelf.add(f"labelled_rows/{head}", np.array([rows]))
    for name, attr in attrs.items():
        axes = _varying(attr)
        inner = attr.shape[1 + axes :]
        if attr.shape[:1] != (BATCH,) or not all(isinstance(n, int) and n >= 0 for n in inner):
            rule = "after the batch axis, only the next one or two of tokens may vary in size"
            raise _misfit(head, f"declares {name!r} as {attr}, but {rule}")
        values = _joined(head, name, attr, given)
        if axes:
            shapes = [np.shape(arrays[name])[:axes] for arrays in given]
            if attr.shape[1] == TOKENS:
                windows = compress((w for example in examples for w in example.windows), present)
                if shapes != [(len(window.ids),) * axes for window in windows]:
                    each = "pair of tokens" if axes == 2 else "token"
                    raise _misfit(head, f"must give {name!r} a value for each {each} of a window")
            lengths = np.zeros(len(present), np.int64)
            lengths[has_labels] = [prod(shape) for shape in shapes]
            shelf.add(f"label_lengths/{head}/{name}", lengths)
        else:
            values = padded(values, has_labels, attr.dtype, padding_of(attr.dtype))
        shelf.add(f"labels/{head}/{name}", values)


def note_unlabelled(example: Example, head: str, target: Target) -> None:
    lack = f"no {target.label!r}" if target.label else "nothing to learn"
    example.row.note(f"rows with {lack}, which the head {head!r} skips")


def _varying(attr: Attr) -> int:
    """How many axes after the batch axis vary in size. They are stored as one, with no padding."""
    if attr.shape[1:3] == (TOKENS, TOKENS):
        return 2
    return int(len(attr.shape) > 1 and (isinstance(attr.shape[1], str) or attr.shape[1] < 0))


def _joined(head: str, name: str, attr: Attr, given: Sequence[Arrays]) -> np.ndarray:
    axes = _varying(attr)
    inner = tuple(map(int, attr.shape[1 + axes :]))
    if not given:
        return np.empty((0, *inner), attr.dtype)
    try:
        parts = [arrays[name] for arrays in given]
        runs = [np.concatenate(part) for part in parts] if axes == 2 else parts
        values = np.concatenate(runs) if axes else np.array(runs)
    except (KeyError, TypeError, ValueError) as error:
        raise _misfit(head, f"must give {name!r} as {attr} in every window") from error
    if values.shape[1:] != inner:
        raise _misfit(head, f"declares {name!r} as {attr}, but gave {list(np.shape(parts[0]))}")
    return values.astype(attr.dtype, copy=False)


def _misfit(head: str, what: str) -> PalmError:
    return PalmError(f"The target of the head {head!r} {what}. See its `encode` and `label_attrs`.")

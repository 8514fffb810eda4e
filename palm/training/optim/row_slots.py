"""An optimizer's slots for only those rows of a table that have had a gradient.

The other rows' moments are 0, so without weight decay AdamW would not move them either.
"""

from typing import Any

import numpy as np

from palm.kernels.sparse import RowGradient
from palm.runtime import Tensor

ROWS = "rows"
"""Beside such slots, the id of each of their rows."""

Slots = dict[str, Any]


def admit_rows(slots: Slots, names: tuple[str, ...], ids: np.ndarray, table: Tensor) -> np.ndarray:
    """Give the ids that are new a row of zeros. Returns each row's place in `ids`, or -1."""
    known = slots.get(ROWS, ids[:0])
    rows = slots[ROWS] = np.concatenate([known, ids[~np.isin(ids, known)]])
    for name in names:
        room = getattr(slots.get(name), "base", None)
        if getattr(room, "shape", None) != tuple(table.shape):
            # Zeros take no memory until they are written, so there is room for every row.
            room = np.zeros(table.shape, np.float32)
            room[: len(known)] = slots.get(name, 0)
        slots[name] = room[: len(rows)]  # type: ignore[index]
    places = np.searchsorted(ids, rows).clip(max=len(ids) - 1)
    return np.where(ids[places] == rows, places, -1)


def spread_rows(slots: Slots, table: Tensor) -> Slots:
    """The same slots with every row, as a gradient of the whole table needs them."""
    names = slots.keys() - {ROWS}
    return {name: RowGradient(slots[ROWS], slots[name]).dense(table) for name in names}

"""Attention's `Spacing`: turning queries and keys, and shifting and hiding scores.

Scores are [key, query], with a query in each lane. `apart` is the first query's place less the
first key's.
"""

from typing import Annotated, TypeAlias

from palm.kernels.loops.declare import Floats, inline
from palm.kernels.loops.lanes import LANES, Lanes, absolute, if_less, lane_numbers, load, store
from palm.kernels.loops.tiles import matrix

Turns: TypeAlias = Annotated[Floats, "float32[places, two, half]"]
"""Each place's cosines and sines. Empty if nothing is turned."""
Shifts: TypeAlias = Annotated[Floats, "float32[heads, distances]"]
"""What is added to a score, with the distance 0 in the middle. Empty if nothing is."""

_HIDDEN = -1e30


@inline
def keys_in_reach(first: int, length: int, reach: int) -> tuple[int, int]:
    """The first key that the queries from `first` may see, and how many, in whole vectors."""
    margin = (reach + LANES - 1) // LANES * LANES if reach else length
    low = max(first - margin, 0)
    return low, min(first + LANES + margin, length) - low


@inline
def turn(vectors: Floats, rows: int, turns: Floats, place: int, way: float) -> None:
    """Turn the vectors of the places from `place` on. The `way` -1 undoes the way 1."""
    half = turns.shape[2]
    for i in range(rows if half else 0):
        halves = matrix(vectors[i], 0, 2, half)
        for j in range(0, half, LANES):
            cos, sin = load(turns, (place + i, 0, j)), load(turns, (place + i, 1, j)) * way
            x, y = load(halves, (0, j)), load(halves, (1, j))
            store(halves, (0, j), x * cos - y * sin)
            store(halves, (1, j), y * cos + x * sin)


@inline
def shift(scores: Floats, keys: int, apart: int, shifts: Floats, scale: Lanes) -> None:
    for j in range(keys if len(shifts) else 0):
        added = load(shifts, len(shifts) // 2 + apart - j) * scale
        store(scores, (j, 0), load(scores, (j, 0)) + added)


@inline
def shift_backward(grad: Floats, keys: int, apart: int, shift_grad: Floats, scale: Lanes) -> None:
    for j in range(keys if len(shift_grad) else 0):
        at = len(shift_grad) // 2 + apart - j
        store(shift_grad, at, load(shift_grad, at) + load(grad, (j, 0)) * scale)


@inline
def hide_beyond(scores: Floats, keys: int, apart: int, reach: int) -> None:
    for j in range(keys if reach else 0):
        distance = absolute(lane_numbers(apart - j))
        store(scores, (j, 0), if_less(reach, distance, _HIDDEN, load(scores, (j, 0))))

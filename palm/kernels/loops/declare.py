"""Declaring kernels. A kernel's annotations are all that the launcher knows and checks.

A kernel does one `part` of the work, writes nothing that another part touches, and so gives the
same bits on any number of threads. Axes of the same name must be equally long.
"""

from collections.abc import Callable
from typing import Annotated, Any, TypeAlias

import numba
import numpy as np
from numpy.typing import NDArray

from palm.kernels.sizes import ROWS_PER_PART

Floats: TypeAlias = NDArray[np.float32]
Integers: TypeAlias = NDArray[np.int64]

Rows: TypeAlias = Annotated[Floats, "float32[rows, width]"]
PerColumn: TypeAlias = Annotated[Floats, "float32[width]"]
PerRow: TypeAlias = Annotated[Floats, "float32[rows]"]
PartSums: TypeAlias = Annotated[Floats, "float32[parts, width]"]
"""Starts as zeros. Each part adds to its own row, and the caller adds up the rows."""
Flat: TypeAlias = Annotated[Floats, "float32[*size]"]
"""A tensor of any shape, seen as a vector."""

KERNELS: list[Callable[..., None]] = []

inline: Any = numba.njit(forceinline=True, error_model="numpy", no_cpython_wrapper=True)


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    KERNELS.append(function)
    return function


@inline
def rows_of(part: int, rows: int) -> tuple[int, int]:
    return part * ROWS_PER_PART, min((part + 1) * ROWS_PER_PART, rows)

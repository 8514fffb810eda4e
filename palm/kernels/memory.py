"""Memory for the loops to write in. None of it is cleared."""

from collections.abc import Sequence

import numpy as np

from palm.kernels.sizes import LANES
from palm.runtime import Tensor, paddle

_CPU = paddle.CPUPlace()


def empty(shape: Sequence[int]) -> Tensor:
    return paddle._C_ops.empty(shape, paddle.float32, _CPU)


def aligned(rows: int, columns: int) -> np.ndarray:
    """Scratch memory in which no vector straddles two cache lines."""
    memory = np.empty(rows * columns + LANES, np.float32)
    skip = -(memory.ctypes.data // 4) % LANES
    return memory[skip : skip + rows * columns].reshape(rows, columns)

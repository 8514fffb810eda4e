"""Small matrix products, and the copies that arrange their operands in the cache."""

from typing import Any

from numba import carray, types
from numba.extending import intrinsic

from palm.kernels.loops.declare import Floats, inline
from palm.kernels.loops.lanes import LANES, if_less, lane_numbers, lanes, load, load_repeated, store


@inline
def multiply(a: Floats, b: Floats, output: Floats, rows: int, depth: int, add: bool) -> None:
    """output = a[:rows, :depth] @ b[:depth], or += with `add`. `a` may be a transposed view.

    Four rows of sums stay in registers, so `a` and `output` need room for `rows` rounded up to 4.
    """
    for column in range(0, b.shape[1], LANES):
        for row in range(0, rows, 4):
            s0 = s1 = s2 = s3 = lanes(0.0)
            if add:
                s0, s1 = load(output, (row, column)), load(output, (row + 1, column))
                s2, s3 = load(output, (row + 2, column)), load(output, (row + 3, column))
            for k in range(depth):
                right = load(b, (k, column))
                s0 += load_repeated(a, (row, k)) * right
                s1 += load_repeated(a, (row + 1, k)) * right
                s2 += load_repeated(a, (row + 2, k)) * right
                s3 += load_repeated(a, (row + 3, k)) * right
            store(output, (row, column), s0)
            store(output, (row + 1, column), s1)
            store(output, (row + 2, column), s2)
            store(output, (row + 3, column), s3)


@inline
def transpose(source: Floats, output: Floats, rows: int, columns: int) -> None:
    for row in range(rows):
        for column in range(columns):
            output[column, row] = source[row, column]


@inline
def take(source: Floats, output: Floats, row: int, rows: int, column: int, size: int) -> None:
    """Copy a block of `rows` by `size` from source[row, column], and fill the rest with zeros."""
    for i in range(len(output)):
        for j in range(0, output.shape[1], LANES):
            x = load(source, (row + i, column + j)) if i < rows else lanes(0.0)
            store(output, (i, j), if_less(lane_numbers(j), size, x, 0.0))


@inline
def put(source: Floats, output: Floats, row: int, rows: int, column: int, size: int) -> None:
    """The reverse of `take`. The columns beside the block belong to other threads."""
    for i in range(rows):
        line = matrix(output[row + i], column, 1, size)
        for j in range(0, size, LANES):
            store(line, (0, j), load(source, (i, j)))


@inline
def matrix(memory: Floats, start: int, rows: int, columns: int) -> Floats:
    return carray(_address(memory[start:]), (rows, columns))


@intrinsic
def _address(_: Any, array: Any) -> Any:
    def generate(context: Any, builder: Any, __: Any, values: Any) -> Any:
        return context.make_array(array)(context, builder, values[0]).data

    return types.CPointer(types.float32)(array), generate

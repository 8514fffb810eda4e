"""From float32 to bfloat16."""

from typing import Annotated, Any

from llvmlite import ir
from numba.extending import intrinsic

from palm.kernels.loops.declare import Floats, Rows, kernel, rows_of
from palm.kernels.loops.lanes import FLOATS, INTEGERS, LANES, LANES_TYPE, lanes, load, repeat, store


@kernel
def narrow(part: int, source: Rows, pairs: Annotated[Floats, "float32[padded, half]"]) -> None:
    """Each of the `pairs` holds two values. Rows and columns that `source` lacks are zeros."""
    first, end = rows_of(part, len(pairs))
    for row in range(first, end):
        for column in range(0, pairs.shape[1], LANES):
            low = high = lanes(0.0)
            if row < len(source):
                low, high = load(source, (row, 2 * column)), load(source, (row, 2 * column + LANES))
            store(pairs, (row, column), _upper_halves(low, high))


@intrinsic
def _upper_halves(_: Any, low: Any, high: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        def each(number: int) -> Any:
            return repeat(builder, ir.IntType(32)(number))

        def rounded(vector: Any) -> Any:
            """To the nearest, and at a tie to the even one. The carry could spoil a NaN."""
            bits = builder.bitcast(vector, INTEGERS)
            odd = builder.and_(builder.lshr(bits, each(16)), each(1))
            upper = builder.lshr(builder.add(bits, builder.add(odd, each(0x7FFF))), each(16))
            is_nan = builder.fcmp_unordered("uno", vector, vector)
            kept = builder.select(is_nan, each(0x7FC0), upper)
            return builder.trunc(kept, ir.VectorType(ir.IntType(16), LANES))

        order = ir.Constant(ir.VectorType(ir.IntType(32), 2 * LANES), list(range(2 * LANES)))
        return builder.bitcast(builder.shuffle_vector(*map(rounded, values), order), FLOATS)

    return LANES_TYPE(LANES_TYPE, LANES_TYPE), generate

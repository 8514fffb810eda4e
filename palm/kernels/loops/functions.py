"""Exponentials and dropout masks, a vector at a time."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from palm.kernels.loops.declare import inline
from palm.kernels.loops.lanes import (
    FLOATS,
    LANE_NUMBERS,
    LANES_TYPE,
    Lanes,
    if_less,
    lanes,
    power_of_two,
    repeat,
)

# Adding this to a float32 rounds it to an integer, and leaves that plus 127 in the low bits.
_ROUNDER = 1.5 * 2**23 + 127


@inline
def exp(x: Lanes) -> Lanes:
    """exp(x) for x <= 0, to 2e-7. Below -60 it is 0, since products with less turn subnormal."""
    biased = x * 1.4426950408889634 + _ROUNDER
    exponent = biased - _ROUNDER
    r = x - exponent * 0.693359375 + exponent * 2.12194440e-4  # log(2), in two exact pieces.
    series = 1 / 24 + r * (1 / 120 + r * (1 / 720 + r * (1 / 5040)))
    series = 1.0 + r * (1.0 + r * (1 / 2 + r * (1 / 6 + r * series)))
    return if_less(x, -60.0, 0.0, series * power_of_two(biased))


@inline
def dropout_scale(rate: float, key: int, stream: int, index: int) -> Lanes:
    """0 or 1 / (1 - rate) for the elements from `index` on of a key's numbered stream.

    Being a hash of its arguments, it is computed again in the backward pass instead of stored.
    """
    if rate == 0:
        return lanes(1.0)
    return if_less(_uniform(key, stream, index), rate, 0.0, 1 / (1 - rate))


@intrinsic
def _uniform(_: Any, key: Any, stream: Any, index: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        i32, i64 = ir.IntType(32), ir.IntType(64)

        def stir(bits: Any, shift: Any, factor: Any) -> Any:
            return builder.mul(builder.xor(bits, builder.lshr(bits, shift)), factor)

        def each(number: int) -> Any:
            return repeat(builder, i32(number))

        # SplitMix64's constants make a seed for the stream; MurmurHash3's then mix each lane.
        seed = builder.add(values[0], builder.mul(values[1], i64(0x9E3779B97F4A7C15)))
        seed = stir(stir(seed, i64(30), i64(0xBF58476D1CE4E5B9)), i64(27), i64(0x94D049BB133111EB))
        high = builder.lshr(seed, i64(32))
        start = builder.trunc(builder.add(builder.xor(seed, high), values[2]), i32)
        bits = stir(builder.add(repeat(builder, start), LANE_NUMBERS), each(16), each(0x85EBCA6B))
        bits = builder.xor(bits, repeat(builder, builder.trunc(high, i32)))
        bits = stir(stir(bits, each(13), each(0xC2B2AE35)), each(16), each(0x85EBCA6B))
        top = builder.sitofp(builder.lshr(bits, each(8)), FLOATS)
        return builder.fmul(top, repeat(builder, ir.FloatType()(2.0**-24)))

    return LANES_TYPE(types.int64, types.int64, types.int64), generate

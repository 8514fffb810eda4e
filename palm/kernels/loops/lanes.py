"""A SIMD vector for numba: 16 floats, which LLVM maps to AVX2, AVX-512 or NEON registers.

With explicit vectors every loop is vectorised whatever its length, and adds in a fixed order.
Arithmetic mixes vectors and plain numbers freely.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from palm.kernels.sizes import LANES

Lanes: TypeAlias = Any

_I32, _I64 = ir.IntType(32), ir.IntType(64)
FLOATS, INTEGERS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(_I32, LANES)
LANE_NUMBERS = ir.Constant(INTEGERS, list(range(LANES)))

LANES_TYPE = type("LanesType", (types.Type,), {})("lanes")
register_model(type(LANES_TYPE))(lambda manager, kind: models.PrimitiveModel(manager, kind, FLOATS))


def repeat(builder: Any, scalar: Any) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    first = builder.insert_element(empty, scalar, _I32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(INTEGERS, None))


def _vectors(context: Any, builder: Any, values: Any, kinds: Any) -> list[Any]:
    return [
        value
        if kind == LANES_TYPE
        else repeat(builder, context.cast(builder, value, kind, types.float32))
        for value, kind in zip(values, kinds, strict=True)
    ]


def _lanewise(emit: Callable[..., Any], result: Any = LANES_TYPE) -> Any:
    """A function for compiled code, from one that emits LLVM for vector operands."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = cgutils.unpack_tuple(builder, values[0])
        return emit(builder, *_vectors(context, builder, operands, signature.args[0]))

    def declare(_: Any, *operands: Any) -> Any:
        return result(types.StarArgTuple.from_types(operands)), generate

    return intrinsic(declare)


def _define(symbol: str, instruction: str) -> None:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        # "contract" lets a product and a sum become one instruction; NaN and infinity stay exact.
        operands = _vectors(context, builder, values, signature.args)
        return getattr(builder, instruction)(*operands, flags=["contract"])

    for function in (getattr(operator, symbol), getattr(operator, f"i{symbol}")):
        type_callable(function)(lambda _: lambda a, b: LANES_TYPE if LANES_TYPE in (a, b) else None)
        for kinds in (
            (LANES_TYPE, LANES_TYPE),
            (LANES_TYPE, types.Number),
            (types.Number, LANES_TYPE),
        ):
            lower_builtin(function, *kinds)(generate)


for _symbol, _name in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define(_symbol, _name)


def _call(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)


def _total(builder: Any, vector: Any) -> Any:
    for distance in (8, 4, 2, 1):
        partners = ir.Constant(INTEGERS, [lane ^ distance for lane in range(LANES)])
        vector = builder.fadd(vector, builder.shuffle_vector(vector, vector, partners))
    return builder.extract_element(vector, _I32(0))


def _all_zero(builder: Any, vector: Any) -> Any:
    differs = builder.fcmp_unordered("!=", vector, ir.Constant(FLOATS, None))
    bits = builder.bitcast(differs, ir.IntType(LANES))
    return builder.icmp_unsigned("==", bits, bits.type(0))


def _power_of_two(builder: Any, biased: Any) -> Any:
    bits = builder.shl(builder.bitcast(biased, INTEGERS), repeat(builder, _I32(23)))
    return builder.bitcast(bits, FLOATS)


lanes = _lanewise(lambda _, number: number)
sqrt = _lanewise(lambda builder, x: _call(builder, f"llvm.sqrt.v{LANES}f32", FLOATS, x))
absolute = _lanewise(lambda builder, x: _call(builder, f"llvm.fabs.v{LANES}f32", FLOATS, x))
total = _lanewise(_total, types.float32)
all_zero = _lanewise(_all_zero, types.boolean)
lane_numbers = _lanewise(lambda builder, x: builder.fadd(x, builder.sitofp(LANE_NUMBERS, FLOATS)))
"""x, x + 1, x + 2, ..."""
if_less = _lanewise(lambda b, x, y, then, other: b.select(b.fcmp_ordered("<", x, y), then, other))
"""`then` in the lanes where x < y, and `other` elsewhere, also where either is NaN."""
power_of_two = _lanewise(_power_of_two)
"""The float whose exponent field is the low bits of the operand."""


def _locate(context: Any, builder: Any, signature: Any, values: Any) -> tuple[Any, Any]:
    """The address of array[index], and how many floats its row has from there on."""
    kind, index_kind = signature.args[:2]
    array = context.make_array(kind)(context, builder, values[0])
    index = [(values[1], index_kind)]
    if isinstance(index_kind, types.BaseTuple):
        index = list(zip(cgutils.unpack_tuple(builder, values[1]), index_kind, strict=True))
    steps = [context.cast(builder, step, step_kind, types.int64) for step, step_kind in index]
    address = cgutils.get_item_pointer(context, builder, kind, array, steps, wraparound=False)
    return address, builder.sub(cgutils.unpack_tuple(builder, array.shape)[-1], steps[-1])


def _access(builder: Any, address: Any, left: Any, vector: Any = None) -> Any:
    """Load a vector, or store one, touching no more than `left` floats."""
    slot = cgutils.alloca_once(builder, FLOATS)
    pointer = builder.bitcast(address, FLOATS.as_pointer())
    with builder.if_else(builder.icmp_signed(">=", left, _I64(LANES)), likely=True) as (whole, cut):
        with whole:
            if vector is None:
                builder.store(builder.load(pointer, align=4), slot)
            else:
                builder.store(vector, pointer, align=4)
        with cut:
            count = repeat(builder, builder.trunc(left, _I32))
            mask = builder.icmp_signed("<", LANE_NUMBERS, count)
            suffix = f"v{LANES}f32.p0"
            if vector is None:
                operands = pointer, _I32(4), mask, ir.Constant(FLOATS, None)
                builder.store(_call(builder, f"llvm.masked.load.{suffix}", FLOATS, *operands), slot)
            else:
                operands = vector, pointer, _I32(4), mask
                _call(builder, f"llvm.masked.store.{suffix}", ir.VoidType(), *operands)
    return builder.load(slot)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The vector that starts at array[index]. Lanes past the end of the row are 0."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _access(builder, *_locate(context, builder, signature, values))

    return LANES_TYPE(array, index), generate


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write a vector from array[index] on. Lanes past the end of the row are left out."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _access(builder, *_locate(context, builder, signature, values), values[2])
        return context.get_dummy_value()

    return types.void(array, index, LANES_TYPE), generate


@intrinsic
def load_repeated(_: Any, array: Any, index: Any) -> Any:
    """The one float array[index] in every lane, without numba's test for a negative index."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return repeat(builder, builder.load(_locate(context, builder, signature, values)[0]))

    return LANES_TYPE(array, index), generate

"""A kernel's parameters, and the check of its arguments before it touches raw memory."""

import ctypes
import math
import re
import struct
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from palm.errors import PalmError
from palm.runtime import paddle

HEADER = 3
"""A frame's first words: the next part to do, the next worker's number, and the count of parts."""

_DECLARATION = re.compile(r"(\w+)(?:\[(\*?)(.+)\])?(?: < (\w+))?")
_CPU_ONLY = not paddle.device.get_available_device() and not paddle.is_compiled_with_cuda()
_DTYPES = {"float32": [paddle.float32], "int64": [paddle.int64]}  # `in` is faster than `==`.


class Parameter(NamedTuple):
    name: str
    dtype: str
    axes: tuple[str, ...]
    """Empty for a number."""
    flat: bool
    below: str | None
    """The axis that this array's values index."""

    @classmethod
    def parse(cls, name: str, declaration: str) -> "Parameter":
        """From "int", "float", "float32[rows, width]", "float32[*size]" or "int64[n] < rows"."""
        match = _DECLARATION.fullmatch(declaration)
        if match is None:
            raise ValueError(f"{name} has the unknown declaration {declaration!r}")
        dtype, star, axes, below = match.groups()
        return cls(name, dtype, tuple(axes.split(", ")) if axes else (), bool(star), below)


class _Plan(NamedTuple):
    """What follows from the shapes alone, which every layer of a batch repeats."""

    words: list[int]
    unknown: list[tuple[int, int, Parameter]]
    """Each word that is left to fill, with the place of its argument."""
    sizes: dict[str, int]


class Signature:
    def __init__(self, kernel: str, declarations: Mapping[str, str]) -> None:
        self.kernel = kernel
        self.parameters = [Parameter.parse(*item) for item in declarations.items()]
        words = ["d" if p.dtype == "float" else "q" * (1 + len(p.axes)) for p in self.parameters]
        self._indexes = [(i, p.below) for i, p in enumerate(self.parameters) if p.below]
        self._arrays = [index for index, one in enumerate(self.parameters) if one.axes]
        self._plan = lru_cache(32)(self._check_shapes)
        self._frame = struct.Struct("q" * HEADER + "".join(words))

    def frame(self, parts: int, workers: int, arguments: Sequence[Any]) -> bytearray:
        """The checked arguments as 8-byte words: a number, or an address and then a shape."""
        shapes = [tuple(arguments[index].shape) for index in self._arrays]
        known, unknown, sizes = self._plan(parts, workers, *shapes)
        words = known.copy()
        for word, index, parameter in unknown:
            value = arguments[index]
            words[word] = self._address(parameter, value) if parameter.axes else value
        for index, axis in self._indexes:
            _check_range(np.asarray(arguments[index]), sizes[axis])
        return bytearray(self._frame.pack(*words))

    def _check_shapes(self, parts: int, workers: int, *shapes: tuple[int, ...]) -> _Plan:
        plan, given = _Plan([0, 0, parts], [], {"parts": parts, "workers": workers}), iter(shapes)
        for index, parameter in enumerate(self.parameters):
            axes = parameter.axes
            whole = list(next(given)) if axes else []
            shape = [math.prod(whole)] if parameter.flat else whole
            if len(shape) != len(axes) or shape != list(map(plan.sizes.setdefault, axes, shape)):
                wanted = ", ".join(f"{axis}={plan.sizes.get(axis, '?')}" for axis in axes)
                raise self._refusal(parameter, f"has the shape {whole}, not [{wanted}]")
            if 0 not in shape:
                plan.unknown.append((len(plan.words), index, parameter))
            plan.words.extend([0, *shape])
        return plan

    def _address(self, parameter: Parameter, array: Any) -> int:
        if isinstance(array, np.ndarray):
            if array.dtype == parameter.dtype and array.flags.c_contiguous:
                return ctypes.addressof(ctypes.c_char.from_buffer(array.data))
        elif array.dtype in _DTYPES[parameter.dtype] and array.is_contiguous():
            if (address := array.data_ptr()) and (_CPU_ONLY or array.place.is_cpu_place()):
                return int(address)
            raise self._refusal(parameter, "has no memory on the CPU")
        if str(array.dtype).rpartition(".")[2] != parameter.dtype:
            raise self._refusal(parameter, f"is {array.dtype}, not {parameter.dtype}")
        raise self._refusal(parameter, "is not contiguous")

    def _refusal(self, parameter: Parameter, why: str) -> PalmError:
        return PalmError(
            f"The fused kernel {self.kernel!r} cannot run: its {parameter.name!r} {why}. "
            "For other dtypes and devices, use the plain kernels (trainer.kernels: plain)."
        )


def _check_range(ids: np.ndarray, count: int) -> None:
    outside = ids[(ids < 0) | (ids >= count)]
    if outside.size:
        raise PalmError(
            f"The id {outside[0]} is outside an embedding table of {count} rows. "
            "Use the tokenizer that belongs to this backbone."
        )

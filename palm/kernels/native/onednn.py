"""Matrix products by oneDNN 3, through its C interface. The numbers are from dnnl_types.h."""

import ctypes
import weakref
from ctypes import c_int, c_int64, c_size_t, c_void_p
from functools import cache
from typing import Any, NamedTuple

import numpy as np

_CPU, _IN_ORDER = 1, 1
_SOURCE, _WEIGHTS, _DESTINATION = 1, 33, 17
_TYPES = {"uint16": 2, "float32": 3}  # NumPy has no bfloat16, so its bits are held as integers.
_Dimensions = c_int64 * 12


class Form(NamedTuple):
    """How a matrix lies in memory. Strides count elements."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(cls, array: np.ndarray) -> "Form":
        strides = tuple(stride // array.itemsize for stride in array.strides)
        return cls(array.dtype.name, array.shape, strides)


class _Argument(ctypes.Structure):
    _fields_ = [("role", c_int), ("memory", c_void_p)]


class Matmul:
    """Machine code for output = left @ right on matrices of given forms, for one thread to call."""

    def __init__(self, library: ctypes.CDLL, *forms: Form) -> None:
        self._library = library
        self._owned: list[tuple[Any, c_void_p]] = []
        weakref.finalize(self, _destroy, self._owned).atexit = False
        engine = _engine(library)
        left, right, output = described = [self._describe(form) for form in forms]
        choice = self._own(
            "primitive_desc",
            engine,
            left,
            right,
            None,
            output,
            None,
            by="matmul_primitive_desc_create",
        )
        self._primitive = self._own("primitive", choice)
        self._stream = self._own("stream", engine, _IN_ORDER)
        self._memories = [self._own("memory", one, engine, None) for one in described]
        roles = zip((_SOURCE, _WEIGHTS, _DESTINATION), self._memories, strict=True)
        self._arguments = (_Argument * 3)(*roles)

    def __call__(self, *matrices: np.ndarray) -> None:
        for memory, matrix in zip(self._memories, matrices, strict=True):
            _call(self._library, "memory_set_data_handle", memory, c_void_p(matrix.ctypes.data))
        _call(self._library, "primitive_execute", self._primitive, self._stream, 3, self._arguments)
        _call(self._library, "stream_wait", self._stream)

    def _describe(self, form: Form) -> c_void_p:
        layout = _Dimensions(*form.shape), _TYPES[form.dtype], _Dimensions(*form.strides)
        return self._own("memory_desc", 2, *layout, by="memory_desc_create_with_strides")

    def _own(self, kind: str, *arguments: Any, by: str | None = None) -> c_void_p:
        handle = c_void_p()
        _call(self._library, by or f"{kind}_create", ctypes.byref(handle), *arguments)
        self._owned.append((getattr(self._library, f"dnnl_{kind}_destroy"), handle))
        return handle


@cache
def _engine(library: ctypes.CDLL) -> c_void_p:
    engine = c_void_p()
    _call(library, "engine_create", ctypes.byref(engine), _CPU, c_size_t(0))
    return engine


def _call(library: ctypes.CDLL, name: str, *arguments: Any) -> None:
    if status := getattr(library, f"dnnl_{name}")(*arguments):
        raise RuntimeError(f"oneDNN's {name} ended with the status {status}")


def _destroy(owned: list[tuple[Any, c_void_p]]) -> None:
    for destroy, handle in reversed(owned):
        destroy(handle)

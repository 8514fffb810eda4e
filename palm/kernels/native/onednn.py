"""Matrix products by oneDNN 3, through its C interface. The numbers are from dnnl_types.h."""

import ctypes
import weakref
from ctypes import c_int, c_int64, c_size_t, c_void_p
from functools import cache
from typing import Any, NamedTuple

import numpy as np

_CPU, _IN_ORDER = 1, 1
_ROLES = 1, 33, 17, 80  # Source, weights, destination and scratch memory.
_CALLERS_SCRATCH, _SCRATCH_LAYOUT = 1, 136
_TYPES = {2: 2, 4: 3}
"""By their bytes: bfloat16, whose bits NumPy holds as integers, and float32."""
_Dimensions = c_int64 * 12


class Form(NamedTuple):
    """How a matrix lies in memory, as NumPy gives it: in bytes."""

    itemsize: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(cls, array: np.ndarray) -> "Form":
        return cls(array.itemsize, array.shape, array.strides)


class _Argument(ctypes.Structure):
    _fields_ = [("role", c_int), ("memory", c_void_p)]


class Matmul:
    """Machine code for output = left @ right on matrices of given forms, for one thread to call.

    Each call brings its own scratch memory. oneDNN would keep megabytes for every shape.
    """

    def __init__(self, library: ctypes.CDLL, *forms: Form) -> None:
        self._library = library
        self._owned: list[tuple[Any, c_void_p]] = []
        weakref.finalize(self, _destroy, self._owned).atexit = False
        engine = _engine(library)
        left, right, output = map(self._describe, forms)
        options = self._own("primitive_attr")
        _call(library, "primitive_attr_set_scratchpad_mode", options, _CALLERS_SCRATCH)
        wanted = engine, left, right, None, output, options
        choice = self._own("primitive_desc", *wanted, by="matmul_primitive_desc_create")
        self._primitive = self._own("primitive", choice)
        self._stream = self._own("stream", engine, _IN_ORDER)
        scratch, self._scratch_bytes = _scratch_of(library, choice)
        layouts = left, right, output, scratch
        self._memories = [self._own("memory", layout, engine, None) for layout in layouts]
        self._arguments = (_Argument * 4)(*map(_Argument, _ROLES, self._memories))

    def __call__(self, *addresses: int) -> None:
        scratch = np.empty(self._scratch_bytes, np.uint8)
        for memory, address in zip(self._memories, (*addresses, scratch.ctypes.data), strict=True):
            _call(self._library, "memory_set_data_handle", memory, c_void_p(address))
        _call(self._library, "primitive_execute", self._primitive, self._stream, 4, self._arguments)
        _call(self._library, "stream_wait", self._stream)

    def _describe(self, form: Form) -> c_void_p:
        strides = (stride // form.itemsize for stride in form.strides)
        layout = _Dimensions(*form.shape), _TYPES[form.itemsize], _Dimensions(*strides)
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


def _scratch_of(library: ctypes.CDLL, choice: c_void_p) -> tuple[c_void_p, int]:
    """The layout of the scratch memory that some code needs, and its size in bytes."""
    query, size = library.dnnl_primitive_desc_query_md, library.dnnl_memory_desc_get_size
    query.restype, size.restype = c_void_p, c_size_t
    layout = c_void_p(query(choice, _SCRATCH_LAYOUT, 0))
    return layout, size(layout)


def _call(library: ctypes.CDLL, name: str, *arguments: Any) -> None:
    if status := getattr(library, f"dnnl_{name}")(*arguments):
        raise RuntimeError(f"oneDNN's {name} ended with the status {status}")


def _destroy(owned: list[tuple[Any, c_void_p]]) -> None:
    for destroy, handle in reversed(owned):
        destroy(handle)

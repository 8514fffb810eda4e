"""Products of operands rounded to bfloat16, with float32 sums, by the oneDNN in Paddle's wheel."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, lru_cache
from threading import get_ident
from typing import Any

import numpy as np

from palm.kernels.memory import aligned, empty
from palm.kernels.native.library import launch
from palm.kernels.native.onednn import Form, Matmul
from palm.kernels.native.processor import processor
from palm.kernels.product import Product
from palm.kernels.sizes import ROWS_PER_PART, parts
from palm.runtime import Tensor, set_threads, threads
from palm.runtime.startup import onednn

_NATIVE = {"+avx512bf16", "+amx-bf16", "+bf16"}
"""The last is Arm's. On plain AVX-512, oneDNN only imitates bfloat16, more slowly than float32."""
_BELOW_BFLOAT16 = {"SSE41", "AVX", "AVX2", "AVX2_VNNI", "AVX512_CORE", "AVX512_CORE_VNNI"}
_ROWS = 16
"""oneDNN writes code for each shape, so tokens are padded to a multiple of this."""

asked = ContextVar("bfloat16", default=False)


@contextmanager
def asking() -> Iterator[None]:
    """The fused kernels compute thus the products that begin within, and their gradients."""
    set_threads(threads())  # oneDNN asks OpenMP, which holds a number for each calling thread.
    before = asked.set(True)
    try:
        yield
    finally:
        asked.reset(before)


@cache
def obstacle() -> str | None:
    """Why this machine cannot compute such products, if it cannot."""
    if not _NATIVE & set(processor()[2].split(",")):
        return "this processor has no bfloat16 instructions"
    if os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper() in _BELOW_BFLOAT16:
        return "ONEDNN_MAX_CPU_ISA turns the bfloat16 instructions off"
    if onednn() is None:
        return "this build of Paddle has no oneDNN 3"
    try:
        return None if _multiplies_rightly() else "oneDNN gave a wrong product"
    except RuntimeError as error:
        return str(error)


def _multiplies_rightly() -> bool:
    """oneDNN has other code for each layout and for odd sizes. Small integers multiply exactly."""
    draw, shapes = np.random.default_rng(0), [(3 * _ROWS, 71), (71, 37), (3 * _ROWS, 37)]
    exact = [draw.integers(-9, 10, shape).astype(np.float32) for shape in shapes]

    def of_a_step(tokens: np.ndarray, weight: np.ndarray, slopes: np.ndarray) -> list[Any]:
        return [(tokens, weight), (slopes, weight.T), (tokens.T, slopes)]

    pairs = zip(of_a_step(*(narrowed(m, len(m)) for m in exact)), of_a_step(*exact), strict=True)
    return all(np.array_equal(_product(*ours), np.matmul(*theirs)) for ours, theirs in pairs)


def multiply(tokens: Tensor, weight: Tensor) -> Product:
    """Each operand is narrowed once, for both of the products that read it."""
    rows = tokens.shape[0]
    padded = parts(rows, _ROWS) * _ROWS
    left = narrowed(tokens.contiguous(), padded)
    right = narrowed(weight.contiguous(), weight.shape[0])

    def backward(grad: Tensor) -> Sequence[Tensor | None]:
        slopes = narrowed(grad, padded)
        return (
            None if tokens.stop_gradient else _product(slopes, right.T)._slice(0, rows),
            None if weight.stop_gradient else _product(left.T, slopes),
        )

    return Product(_product(left, right)._slice(0, rows), (tokens, weight), backward)


def narrowed(matrix: Tensor | np.ndarray, rows: int) -> np.ndarray:
    """The bits of its values as bfloat16, with zeros below them down to `rows`."""
    width = matrix.shape[1]
    pairs = aligned(rows, parts(width, 2))
    launch("narrow", parts(rows, ROWS_PER_PART), matrix, pairs)
    return pairs.view(np.uint16)[:, :width]


def _product(left: np.ndarray, right: np.ndarray) -> Tensor:
    """It is written in Paddle's own memory, as making a tensor of an array is slow."""
    output = empty([len(left), right.shape[1]])
    matmul = _matmul(Form.of(left), Form.of(right), threads(), get_ident())
    matmul(left.ctypes.data, right.ctypes.data, output.data_ptr())
    return output


@lru_cache(1024)
def _matmul(left: Form, right: Form, threads: int, caller: int) -> Matmul:
    """Its code is for one number of threads, and it holds the arguments of one caller."""
    library = onednn()
    assert library is not None
    rows, columns = left.shape[0], right.shape[1]
    return Matmul(library, left, right, Form(4, (rows, columns), (4 * columns, 4)))

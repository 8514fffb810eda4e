"""Running one C function on several threads at once."""

import ctypes
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any

from palm.config.machine import MAX_THREADS
from palm.runtime.startup import openmp


def run_together(function: Callable[[Any], None], frame: Any, workers: int) -> None:
    """Call `function(frame)` on up to `workers` threads, this one among them, and wait for all."""
    if workers == 1:
        function(frame)
    elif library := openmp():
        # The threads of the matrix products, which would otherwise compete with ours.
        library.GOMP_parallel(function, frame, ctypes.c_uint(workers), ctypes.c_uint(0))
    else:
        helpers = [_pool(os.getpid()).submit(function, frame) for _ in range(workers - 1)]
        try:
            function(frame)
        finally:
            _finish([helper for helper in helpers if not helper.cancel()])


def _finish(helpers: list[Any]) -> None:
    """Even Ctrl-C must wait: the caller is about to free the memory that they write."""
    try:
        wait(helpers)
    except BaseException:
        wait(helpers)
        raise


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since a fork leaves the threads behind."""
    return ThreadPoolExecutor(MAX_THREADS, "palm-kernels")

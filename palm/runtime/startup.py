"""Importing Paddle: quietly, and with the settings that its libraries read only once."""

import ctypes
import logging
import os
import platform
import signal
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from palm.errors import PalmError
from palm.machine import is_amd_with_avx2

__all__ = ["openmp", "paddle"]

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_SPIN_MILLISECONDS = 0


@cache
def openmp() -> ctypes.CDLL | None:
    """The threads under Paddle's matrix products on x86 Linux. Its other builds have none."""
    try:
        path = Path(paddle.__file__).parent / "libs" / "libiomp5.so"
        return ctypes.CDLL(str(path), mode=getattr(os, "RTLD_NOLOAD", 0))
    except OSError:
        return None


def _choose_matrix_products() -> None:
    """Paddle's MKL runs three times slower on AMD unless it is told to use AVX2.

    It reads this at its first product, so this is in time even if Paddle is already imported.
    """
    if is_amd_with_avx2():
        os.environ.setdefault("MKL_DEBUG_CPU_TYPE", "5")


def _keep_freed_memory() -> None:
    """Stop glibc from unmapping large tensors, which each step would have to fault in again."""
    tuned = any(name.startswith("MALLOC_") and "THRESHOLD" in name for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not tuned:
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        if not mallopt(_M_MMAP_THRESHOLD, 1 << 30):  # Before glibc 2.35 the most is 32 MB.
            mallopt(_M_MMAP_MAX, 0)


def _let_idle_threads_sleep() -> None:
    """By default they spin for 200 ms, on a core that the thread they wait for may need."""
    if (library := openmp()) and not {"KMP_BLOCKTIME", "OMP_WAIT_POLICY"} & os.environ.keys():
        library.kmp_set_defaults(f"KMP_BLOCKTIME={_SPIN_MILLISECONDS}".encode())


@contextmanager
def _undoing_side_effects() -> Iterator[None]:
    """Paddle warns about a missing C++ cache, and takes over the root logger and SIGTERM."""
    handlers, level = list(logging.root.handlers), logging.root.level
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*ccache.*")
        yield
    logging.root.handlers[:] = handlers
    logging.root.setLevel(level)
    with suppress(ValueError):  # Only the main thread may.
        signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM) or signal.SIG_DFL)


if find_spec("paddle") is None:
    raise PalmError(
        "This needs PaddlePaddle, which is not installed. For a CPU, run: pip install "
        "'palm-nlp[cpu]'. For a GPU, install paddlepaddle-gpu from Paddle's own index."
    )
_choose_matrix_products()
_keep_freed_memory()
with _undoing_side_effects():
    import paddle
_let_idle_threads_sleep()

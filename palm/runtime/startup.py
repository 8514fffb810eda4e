"""Importing Paddle: quietly, and with the settings that its libraries read only once."""

import ctypes
import logging
import os
import platform
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from palm.errors import PalmError
from palm.runtime.machine import is_amd_with_avx2

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def prepare() -> None:
    if find_spec("paddle") is None:
        raise PalmError(
            "This needs PaddlePaddle, which is not installed. For a CPU, run: pip install "
            "'palm-nlp[cpu]'. For a GPU, install paddlepaddle-gpu from Paddle's own index."
        )
    if is_amd_with_avx2():
        # Paddle's MKL runs three times slower on AMD unless it is told to use AVX2. It reads this
        # at its first product, so it is in time even if Paddle is already imported.
        os.environ.setdefault("MKL_DEBUG_CPU_TYPE", "5")
    _keep_freed_memory()


def _keep_freed_memory() -> None:
    """Stop glibc from unmapping large tensors, which each step would have to fault in again."""
    tuned = any(name.startswith("MALLOC_") and "THRESHOLD" in name for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not tuned:
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 1 << 30)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)


@contextmanager
def _quietly() -> Iterator[None]:
    """Paddle warns about a missing C++ cache, and takes over the root logger."""
    handlers, level = list(logging.root.handlers), logging.root.level
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*ccache.*")
        yield
    logging.root.handlers[:] = handlers
    logging.root.setLevel(level)


prepare()
with _quietly():
    import paddle

__all__ = ["paddle"]

"""The OpenMP runtime under Paddle's matrix products."""

import ctypes
import os
from functools import cache
from pathlib import Path

from palm.runtime.startup import paddle


@cache
def openmp() -> ctypes.CDLL | None:
    """Intel's, which Paddle brings on x86 Linux. Its builds for Arm use OpenBLAS instead."""
    if not hasattr(os, "RTLD_NOLOAD"):
        return None
    try:
        path = Path(paddle.__file__).parent / "libs" / "libiomp5.so"
        return ctypes.CDLL(str(path), mode=os.RTLD_NOLOAD)
    except OSError:
        return None

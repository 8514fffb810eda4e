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

from palm.config.machine import amd_code_path
from palm.errors import PalmError

__all__ = ["mkl_code_path", "onednn", "openmp", "paddle"]

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_SPIN_MILLISECONDS = 1


@cache
def openmp() -> ctypes.CDLL | None:
    """The threads under Paddle's matrix products on x86 Linux. Its other builds have none."""
    return _loaded_library("libiomp5.so")


@cache
def onednn() -> ctypes.CDLL | None:
    return _loaded_library("libdnnl.so.3")


def _loaded_library(name: str) -> ctypes.CDLL | None:
    try:
        path = Path(paddle.__file__).parent / "libs" / name
        return ctypes.CDLL(str(path), mode=getattr(os, "RTLD_NOLOAD", 0))
    except OSError:
        return None


def mkl_code_path() -> int | None:
    """The instruction set that MKL has chosen, as in `amd_code_path`; None before it loads."""
    detect = getattr(_loaded_library("libmklml_intel.so"), "mkl_serv_cpu_detect", None)
    return detect() if detect else None


def _choose_code_path() -> int | None:
    """Paddle's MKL runs several times slower on AMD unless it is told which instructions to use.

    It reads this at its first product, so importing Paddle earlier does no harm.
    """
    if "MKL_DEBUG_CPU_TYPE" in os.environ or (path := amd_code_path()) is None:
        return None
    os.environ["MKL_DEBUG_CPU_TYPE"] = str(path)
    return path


def _keep_freed_memory() -> None:
    """Stop glibc from unmapping large tensors, which each step would have to fault in again."""
    tuned = any(name.startswith("MALLOC_") and "THRESHOLD" in name for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not tuned:
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        if not mallopt(_M_MMAP_THRESHOLD, 1 << 30):  # Before glibc 2.35 the most is 32 MB.
            mallopt(_M_MMAP_MAX, 0)


def _let_idle_threads_sleep() -> None:
    """By default they spin for 200 ms, on a core that the thread they wait for may need.

    The least spin above none still bridges the gaps between a step's kernels.
    """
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
        "paddlepaddle setuptools. For a GPU, install paddlepaddle-gpu from Paddle's own index."
    )
_chosen_path = _choose_code_path()
_keep_freed_memory()
os.environ.setdefault("GLOG_minloglevel", "2")  # Its C++ notes are for its own developers.
# Else a GPU adds up a table's gradient in any order, and a resumed run drifts from a whole one.
os.environ.setdefault("FLAGS_embedding_deterministic", "1")
with _undoing_side_effects():
    import paddle
# Paddle says this of its own code whenever a graph is traced.
warnings.filterwarnings("ignore", message="Tensor do not have .place. interface")
_let_idle_threads_sleep()
if _chosen_path and mkl_code_path() not in (None, _chosen_path):
    logging.getLogger(__name__).warning(
        "Paddle multiplied matrices before palm could choose MKL's instructions, so products will "
        f"be much slower. Import palm.runtime first, or set MKL_DEBUG_CPU_TYPE={_chosen_path}."
    )

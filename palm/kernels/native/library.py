"""The compiled kernels of this process."""

import ctypes
import hashlib
import json
import logging
import os
import subprocess
import sys
import threading
from base64 import b64decode
from functools import cache as once
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from palm.kernels.native import cache
from palm.kernels.native.processor import processor, target_machine
from palm.kernels.native.signature import Signature
from palm.kernels.native.workers import run_together
from palm.runtime import threads

log = logging.getLogger(__name__)

_PACKAGE = Path(__file__).resolve().parent.parent
_Entry = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_loading = threading.Lock()


class Library:
    def __init__(self, compiled: bytes) -> None:
        content = json.loads(compiled)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(b64decode(content["code"])))
        self._engine.finalize_object()
        self.kernels = {
            name: (Signature(name, d), _Entry(self._engine.get_function_address(f"palm_{name}")))
            for name, d in content["declarations"].items()
        }


def launch(kernel: str, parts: int, *arguments: Any, workers: int | None = None) -> None:
    """Check a kernel's arguments, which are tensors, arrays and numbers, and run all its parts."""
    signature, function = library().kernels[kernel]
    workers = workers or threads()
    frame = signature.frame(parts, workers, arguments)
    if parts:
        run_together(function, ctypes.byref(ctypes.c_char.from_buffer(frame)), min(parts, workers))


def library() -> Library:
    with _loading:
        return _load()


@once
def _load() -> Library:
    name = f"kernels-{_fingerprint()}.bin"
    compiled = cache.read(name)
    if compiled is None:
        log.info("Compiling the fused kernels for this processor. Later runs reuse them.")
        compiled = _compile()
        if not cache.write(name, compiled):
            log.warning(
                "The compiled kernels cannot be kept, so every run compiles them again. "
                "Set PALM_KERNEL_CACHE to a folder of your own that can be written."
            )
    return Library(compiled)


def _compile() -> bytes:
    """In a process of its own, so that numba's memory, settings and crashes stay there."""
    settings = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    # The code is optimised once it is whole; numba need not do so for each function too.
    settings |= {"NUMBA_OPT": "1", "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    command = [sys.executable, "-m", "palm.kernels.native.compiler"]
    done = subprocess.run(command, env=settings, cwd=_PACKAGE.parents[1], capture_output=True)
    if done.returncode:
        lines = done.stderr.decode(errors="replace").strip().splitlines()
        raise RuntimeError(lines[-1] if lines else f"the compiler ended with {done.returncode}")
    return done.stdout.splitlines()[-1]


def _fingerprint() -> str:
    """Changes with the processor, the compiler, the source and so the cache's own format."""
    digest = hashlib.sha256(repr((llvmlite.__version__, processor())).encode())
    for source in [
        _PACKAGE / "interface.py",
        _PACKAGE / "sizes.py",
        *sorted(_PACKAGE.glob("*/*.py")),
    ]:
        digest.update(source.read_bytes())
    return digest.hexdigest()[:24]

"""ONNX Runtime, on the processor."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from palm.attrs import Arrays
from palm.config.machine import thread_count
from palm.errors import PalmError, require_extra
from palm.files.checksums import damaged

_FATAL_ONLY = 4
_MOST_BYTES_TO_HOLD_TWICE = 200_000_000


class OnnxEngine:
    inputs: Sequence[str]
    outputs: Sequence[str]

    def __init__(self, file: Path, threads: int | None = None) -> None:
        require_extra("onnx", "An ONNX bundle", "onnxruntime")
        # It reports home unless told not to before it loads.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads = thread_count(threads)
        # Errors reach the caller as exceptions, and need not be printed too.
        options.log_severity_level = _FATAL_ONLY
        # A memory plan saves a fiftieth of a sentence's time, but long rows take 40% more memory.
        options.enable_mem_pattern = False
        # Threads that spin after a run take the cores of other bundles, and of the server.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            self._file, self._version = file.absolute(), _version(file)
            self._session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
        except Exception as error:  # The library's errors have no nearer common base.
            raise damaged(file, f"ONNX Runtime cannot load it ({error})") from error
        declared = [*self._session.get_inputs(), *self._session.get_overridable_initializers()]
        self.inputs = [value.name for value in declared]
        self.outputs = [value.name for value in self._session.get_outputs()]

    def run(self, outputs: Sequence[str], inputs: Arrays) -> list[np.ndarray]:
        return self._session.run(outputs, inputs)

    @cached_property
    def on_one_thread(self) -> "OnnxEngine | None":
        """A session's threads are fixed, so this is a second one, with weights of its own."""
        with suppress(OSError, PalmError):
            graph = self._file.parent.glob(f"{self._file.name}*")
            if sum(file.stat().st_size for file in graph) <= _MOST_BYTES_TO_HOLD_TWICE:
                other = OnnxEngine(self._file, 1)
                # A new export may have taken the bundle's place.
                if _version(self._file) == self._version:
                    return other
        return None


def _version(file: Path) -> tuple[int, ...]:
    found = file.stat()
    return found.st_ino, found.st_size, found.st_mtime_ns

"""ONNX Runtime, on the processor."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from palm.attrs import Arrays
from palm.config.machine import thread_count
from palm.errors import require_extra
from palm.files.sealing import damaged

_FATAL_ONLY = 4


class OnnxEngine:
    inputs: Sequence[str]
    outputs: Sequence[str]

    def __init__(self, file: Path) -> None:
        require_extra("onnx", "An ONNX bundle", "onnxruntime")
        # It reports home unless told not to before it loads.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = thread_count()
        # Errors reach the caller as exceptions, and need not be printed too.
        options.log_severity_level = _FATAL_ONLY
        # A memory plan is kept for each shape ever seen, and few batches of text share one.
        options.enable_mem_pattern = False
        try:
            self._session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
        except Exception as error:  # The library's errors have no nearer common base.
            raise damaged(file, f"ONNX Runtime cannot load it ({error})") from error
        declared = [*self._session.get_inputs(), *self._session.get_overridable_initializers()]
        self.inputs = [value.name for value in declared]
        self.outputs = [value.name for value in self._session.get_outputs()]

    def run(self, outputs: Sequence[str], inputs: Arrays) -> list[np.ndarray]:
        return self._session.run(outputs, inputs)

"""Paddle Inference: the one module of serving that needs Paddle."""

import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from palm import runtime
from palm.attrs import Arrays
from palm.files.checksums import damaged
from palm.runtime import paddle


class PaddleEngine:
    inputs: Sequence[str]
    outputs: Sequence[str]
    # A run holds the interpreter's lock, so no two can go side by side.
    on_one_thread = None

    def __init__(self, program: Path, weights: Path) -> None:
        config = paddle.inference.Config(str(program), str(weights))
        config.disable_glog_info()
        self.threads = runtime.threads()
        config.set_cpu_math_library_num_threads(self.threads)
        # oneDNN prepares anew for each shape, which costs more than it saves, and keeps the memory.
        config.disable_mkldnn()
        # Where two heads compute the same, this pass loses one of the outputs.
        config.delete_pass("common_subexpression_elimination_pass")
        runtime.place_inference(config)
        try:
            self._predictor = paddle.inference.create_predictor(config)
        except Exception as error:  # C++ errors arrive as any of the built-in kinds.
            raise damaged(program, f"Paddle Inference cannot load it ({error})") from error
        self.inputs = self._predictor.get_input_names()
        self.outputs = self._predictor.get_output_names()
        # The predictor holds its inputs and outputs, so calls take turns.
        self._turn = threading.Lock()

    def run(self, outputs: Sequence[str], inputs: Arrays) -> list[np.ndarray]:
        with self._turn:
            for name, array in inputs.items():
                self._predictor.get_input_handle(name).copy_from_cpu(np.ascontiguousarray(array))
            self._predictor.run()
            # A run leaves the process on one thread, which would slow any training beside it.
            runtime.set_threads(runtime.threads())
            return [self._predictor.get_output_handle(name).copy_to_cpu() for name in outputs]

"""The encoder's operations in an ONNX graph, with dense layers that multiply bytes."""

from typing import cast

import numpy as np

from palm.export.int8 import LEVELS, MIDDLE, multiply_bytes
from palm.export.onnx_graph import OnnxGraph, integers
from palm.export.onnx_kernels import OnnxKernels, OnnxLayout
from palm.kernels.interface import Layout

# No GELU or ReLU gives less, so most of a byte can go to the values above zero.
_LEAST_ACTIVATION = -0.171
_LOW_ZERO = np.uint8(64)


class Int8Kernels(OnnxKernels):
    """As tokens are the rows of a matrix here, one node rounds each by its own scale."""

    def __init__(self, graph: OnnxGraph) -> None:
        super().__init__(graph)
        self._activated: set[str] = set()

    def layout(self, mask: str) -> Layout:
        self._batch = cast(OnnxLayout, super().layout(mask))
        count = self.op("Shape", self._batch.places)
        self._zeros = {zero: self.op("Expand", zero, count) for zero in (MIDDLE, _LOW_ZERO)}
        return self._batch

    def activate(self, tokens: str, activation: str) -> str:
        """GELU by tanh is quicker, and off by at most a fifth of the step that it is rounded to."""
        activated = super().activate(tokens, "gelu_tanh" if activation == "gelu" else activation)
        if activation != "tanh":
            self._activated.add(activated)
        return activated

    def product(self, tokens: str, weight: np.ndarray) -> str:
        if tokens in self._batch.firsts:
            return super().product(tokens, weight)
        op = self.op
        if tokens in self._activated:
            zero, levels = _LOW_ZERO, 255 - int(_LOW_ZERO)
            least = np.float32(-_LEAST_ACTIVATION * levels / int(zero))
            largest = op("Clip", op("ReduceMax", tokens, axes=[-1], keepdims=0), least)
        else:
            zero, levels = MIDDLE, LEVELS
            largest = op("ReduceMax", op("Abs", tokens), axes=[-1], keepdims=0)
        steps = op("Mul", largest, np.float32(1 / levels))
        rounded = op("QuantizeLinear", tokens, steps, self._zeros[zero], axis=0)
        return multiply_bytes(
            self.graph, rounded, zero, op("Unsqueeze", steps, integers(1)), weight
        )

"""The encoder's operations as nodes of an ONNX graph. Token vectors are names in that graph.

A traced encoder computes on the padding and spends as many nodes on shapes as on sums. This one
holds the real tokens alone as [N, H], and works out its index tables once for all layers.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, reduce
from typing import cast

import numpy as np
from onnx import TensorProto

from palm.export.onnx_attention import Frame
from palm.export.onnx_graph import OnnxGraph, Value, integers
from palm.kernels.interface import MASKED_SCORE, Affine, Kernels, Layout
from palm.kernels.spacing import BLIND, Spacing
from palm.runtime import Tensor

_ZERO, _ONE = np.int64(0), np.int64(1)


class OnnxLayout(Layout):
    def __init__(self, graph: OnnxGraph, mask: str) -> None:
        self.op = op = graph.op
        shape, real = op("Shape", mask), op("Cast", mask, to=TensorProto.BOOL)
        self.real = op("Cast", real, to=TensorProto.FLOAT)
        flat = op("Reshape", real, integers(-1))
        # Each packed token's place in the flat batch, and each place's packed token. Padding points
        # at some real token, whose values the mask then hides.
        self.places = op("Reshape", op("NonZero", flat), integers(-1))
        seen = op("CumSum", op("Cast", flat, to=TensorProto.INT64), _ZERO)
        self.tokens = op("Reshape", op("Sub", seen, _ONE), shape)
        self.length = op("Gather", shape, _ONE)
        self.columns = op("Mod", self.places, self.length)
        self.frames: dict[tuple[int, int], Frame] = {}
        self.firsts: set[str] = set()
        """The values that have a vector for each row, and not for each token."""
        self._spread = cache(lambda tokens: op("Gather", tokens, self.tokens))

    def pack(self, ids: str) -> str:
        return self.op("Gather", self.op("Reshape", ids, integers(-1)), self.places)

    def unpack(self, tokens: str) -> str:
        return self.op("Mul", self._spread(tokens), self.op("Unsqueeze", self.real, integers(2)))

    def mean(self, tokens: str) -> str:
        op = self.op
        weights = op("Unsqueeze", op("LpNormalization", self.real, p=1), integers(1))
        return op("Squeeze", op("MatMul", weights, self._spread(tokens)), integers(1))

    def first(self, unpacked: str) -> str:
        self.firsts.add(first := self.op("Gather", unpacked, _ZERO, axis=1))
        return first

    def pool(self, unpacked: str, mask: str, mode: str) -> str:
        op, real = self.op, self.real
        if mode == "max":
            hidden = op("Mul", op("Sub", np.float32(1), real), np.float32(MASKED_SCORE))
            lowered = op("Add", unpacked, op("Unsqueeze", hidden, integers(2)))
            return op("ReduceMax", lowered, axes=[1], keepdims=0)
        places = op("Mul", op("CumSum", real, _ONE), real)
        if mode == "last":
            last = op("Equal", places, op("ReduceMax", places, axes=[1], keepdims=1))
            weights = op("Cast", last, to=TensorProto.FLOAT)
        elif mode == "weighted_mean":
            weights = op("LpNormalization", places, p=1)
        else:
            weights = op("LpNormalization", real, p=2)
        summed = op("MatMul", op("Unsqueeze", weights, integers(1)), unpacked)
        return op("Squeeze", summed, integers(1))

    def join(self, vectors: Sequence[str], *, unit: bool = False) -> str:
        joined = self.op("Concat", *vectors, axis=1) if vectors[1:] else vectors[0]
        self.firsts.add(joined := self.op("LpNormalization", joined, p=2) if unit else joined)
        return joined

    def positions(self, ids: str, offset: int) -> str:
        if not offset:
            return self.columns
        op, padding_id = self.op, np.int64(offset - 1)
        counted = op("Cast", op("Not", op("Equal", ids, padding_id)), to=TensorProto.INT64)
        return self.pack(op("Add", op("Mul", op("CumSum", counted, _ONE), counted), padding_id))

    def zeros(self, packed: str) -> Value:
        return _ZERO

    def frame(self, heads: int, reach: int) -> Frame:
        if (heads, reach) not in self.frames:
            self.frames[heads, reach] = Frame(self, heads, reach)
        return self.frames[heads, reach]

    @contextmanager
    def branching(self) -> Iterator[None]:
        """Later layers cannot see into a branch, so no table made there is kept for them."""
        outside = self.frames
        self.frames = {key: frame.copy() for key, frame in outside.items()}
        yield
        self.frames = outside


class OnnxKernels(Kernels):
    """A graph only answers, so it has no dropout."""

    name = "onnx"

    def __init__(self, graph: OnnxGraph) -> None:
        self.graph, self.op = graph, graph.op
        self._layout = cache(lambda mask: OnnxLayout(graph, mask))
        self._before_bias: dict[str, tuple[str, np.ndarray]] = {}

    def layout(self, mask: str) -> Layout:
        return self._layout(mask)

    def dropout(self, vectors: str, rate: float) -> str:
        return vectors

    def embed(
        self, lookups: Sequence[tuple[Tensor, str]], norm: Affine, *, epsilon: float, dropout: float
    ) -> str:
        vectors = [self.op("Gather", table.numpy(), ids) for table, ids in lookups]
        return self.norm(reduce(self.add, vectors), norm, epsilon=epsilon)

    def attend(
        self,
        tokens: str,
        qkv: Affine,
        layout: Layout,
        *,
        heads: int,
        dropout: float,
        spacing: Spacing | None = None,
    ) -> str:
        """Of the three biases only the queries' takes a node.

        Unless they are turned, the keys' shifts all of a row's scores alike, and the values'
        passes through weights that sum to 1, into the next dense layer's.
        """
        op, batch, width = self.op, cast(OnnxLayout, layout), qkv.weight.shape[1] // 3
        spacing = spacing or BLIND
        size, frame = width // heads, batch.frame(heads, spacing.reach)
        # The scores' scale goes into the queries' weights.
        scale = np.where(np.arange(3 * width) < width, size**-0.5, 1).astype(np.float32)
        query_bias, key_bias, value_bias = np.split(_bias(qkv) * scale, 3)
        rows = self.product(tokens, qkv.weight.numpy() * scale)
        rows = op("Reshape", rows, integers(-1, heads, size))
        query, key, value = (op("Gather", rows, indices) for indices in frame.qkv_rows)
        query = self._shift(query, query_bias.reshape(heads, size))
        if spacing.rotary_base:
            key = self._shift(key, key_bias.reshape(heads, size))
            query, key = frame.turn(query, key, spacing, size)
        context = op("Reshape", frame.attend(query, key, value, spacing.bias), integers(-1, size))
        context = op("Reshape", op("Gather", context, frame.context_rows), integers(-1, width))
        shifted = self._shift(context, value_bias)
        self._before_bias[shifted] = context, value_bias
        return shifted

    def dense(self, tokens: str, dense: Affine) -> str:
        weight, bias = dense.weight.numpy(), _bias(dense)
        if tokens in self._before_bias:
            tokens, earlier = self._before_bias[tokens]
            bias = bias + earlier @ weight
        return self._shift(self.product(tokens, weight), bias)

    def product(self, tokens: str, weight: np.ndarray) -> str:
        return self.op("MatMul", tokens, weight)

    def dense_gated(self, tokens: str, dense: Affine, activation: str) -> str:
        values, gates = self.graph.node("Split", [self.dense(tokens, dense)], 2, {"axis": -1})
        return self.multiply(self.activate(values, activation), gates)

    def activate(self, tokens: str, activation: str) -> str:
        """Both GELUs are spelt the way that ONNX Runtime knows, and fuses into one node."""
        op, number = self.op, np.float32
        if activation in ("relu", "tanh"):
            return op(activation.title(), tokens)
        if activation == "gelu":
            curve = op("Erf", op("Div", tokens, number(math.sqrt(2))))
        else:
            cubic = op("Mul", op("Pow", tokens, number(3)), number(0.044715))
            curve = op("Tanh", op("Mul", op("Add", tokens, cubic), number(math.sqrt(2 / math.pi))))
        return op("Mul", op("Mul", tokens, number(0.5)), op("Add", curve, number(1)))

    def norm(self, tokens: str, norm: Affine, *, epsilon: float) -> str:
        weight, bias = norm.weight.numpy(), _bias(norm)
        return self.op("LayerNormalization", tokens, weight, bias, epsilon=float(epsilon))

    def add(self, tokens: str, others: str) -> str:
        return self.op("Add", tokens, others)

    def multiply(self, tokens: str, gates: str) -> str:
        return self.op("Mul", tokens, gates)

    def _shift(self, tokens: str, bias: np.ndarray) -> str:
        return self.op("Add", tokens, bias) if bias.any() else tokens


def _bias(layer: Affine) -> np.ndarray:
    if layer.bias is None:
        return np.zeros(layer.weight.shape[-1], np.float32)
    return np.asarray(layer.bias.numpy())

"""The built-in transformer, written straight into an ONNX graph.

A traced encoder computes on the padding and spends as many nodes on shapes as on sums. This one
holds the real tokens alone as [N, H], and works out its index tables once for all layers.
"""

import math

import numpy as np
from onnx import TensorProto

from palm.backbones.transformer import Transformer
from palm.export.onnx_graph import OnnxGraph, Value, integers
from palm.kernels.interface import Affine

_MASKED_SCORE = np.float32(-3e4)
_ZERO, _ONE = np.int64(0), np.int64(1)


def write_encoder(graph: OnnxGraph, backbone: Transformer) -> dict[str, str]:
    """The names of the backbone's outputs. The graph has its inputs already."""
    return _Encoder(graph, backbone).outputs()


class _Encoder:
    def __init__(self, graph: OnnxGraph, backbone: Transformer) -> None:
        self.graph, self.op, self.backbone = graph, graph.op, backbone
        op = graph.op
        self.shape = op("Shape", "attention_mask")
        real = op("Cast", "attention_mask", to=TensorProto.BOOL)
        self.real = op("Cast", real, to=TensorProto.FLOAT)
        flat = op("Reshape", real, integers(-1))
        # Each packed token's place in the flat batch, and each place's packed token. Padding points
        # at some real token, whose values the mask then hides.
        self.places = op("Reshape", op("NonZero", flat), integers(-1))
        seen = op("CumSum", op("Cast", flat, to=TensorProto.INT64), _ZERO)
        self.tokens = op("Reshape", op("Sub", seen, _ONE), self.shape)
        length = op("Gather", self.shape, _ONE)
        self.positions = op("Mod", self.places, length)

        # With each attention head's vector as a row, one Gather both pads and transposes.
        heads = np.int64(backbone.attention_heads)
        each_head = np.arange(heads, dtype=np.int64)
        first = op("Unsqueeze", op("Mul", self.tokens, 3 * heads), integers(1))
        self.qkv_rows = [op("Add", first, each_head[:, None] + part * heads) for part in range(3)]
        row_start = op("Mul", op("Sub", self.places, self.positions), heads)
        first = op("Unsqueeze", op("Add", row_start, self.positions), integers(1))
        self.context_rows = op("Add", first, op("Mul", length, each_head))
        hidden = op("Mul", op("Sub", np.float32(1), self.real), _MASKED_SCORE)
        self.padding = op("Unsqueeze", hidden, integers(1, 2))

    def outputs(self) -> dict[str, str]:
        op, backbone = self.op, self.backbone
        hidden = self._embed()
        for layer in backbone.layers:
            attended = self._attend(hidden, layer.qkv, layer.attention_output)
            hidden = self._norm(op("Add", attended, hidden), layer.attention_norm)
            expanded = self._activate(self._dense(hidden, layer.expand))
            contracted = self._dense(expanded, layer.contract)
            hidden = self._norm(op("Add", contracted, hidden), layer.output_norm)
        padded = op("Gather", hidden, self.tokens)
        tokens = op("Mul", padded, op("Unsqueeze", self.real, integers(2)))
        if backbone.pooling == "mean":
            counts = op("Max", op("ReduceSum", self.real, integers(1)), np.float32(1))
            weights = op("Unsqueeze", op("Div", self.real, counts), integers(1))
            pooled = op("Squeeze", op("MatMul", weights, padded), integers(1))
        else:
            pooled = op("Gather", tokens, _ZERO, axis=1)
        if backbone.pooling == "pooler":
            pooled = op("Tanh", self._dense(pooled, backbone.pooler))
        return {
            "tokens": tokens,
            "mask": "attention_mask",
            "pooled": pooled,
            "embedding_table": self.graph.name(backbone.embeddings.words.numpy()),
        }

    def _pack(self, ids: str) -> str:
        return self.op("Gather", self.op("Reshape", ids, integers(-1)), self.places)

    def _embed(self) -> str:
        op, tables = self.op, self.backbone.embeddings
        padding_id = np.int64(self.backbone.position_offset - 1)
        positions = self.positions
        if padding_id >= 0:
            counted = op("Not", op("Equal", "input_ids", padding_id))
            counted = op("Cast", counted, to=TensorProto.INT64)
            so_far = op("Mul", op("CumSum", counted, _ONE), counted)
            positions = self._pack(op("Add", so_far, padding_id))
        total = op("Gather", tables.words.numpy(), self._pack("input_ids"))
        total = op("Add", total, op("Gather", tables.positions.numpy(), positions))
        if tables.token_types is not None:
            table = tables.token_types.numpy()
            types: Value = table[0]
            if len(table) > 1:
                types = op("Gather", table, self._pack("token_type_ids"))
            total = op("Add", total, types)
        if tables.tasks is not None:
            total = op("Add", total, tables.tasks.numpy()[0])
        return self._norm(total, tables.norm)

    def _attend(self, hidden: str, qkv: Affine, output: Affine) -> str:
        """Attention and the dense layer after it.

        Of the three biases only the queries' takes a node. The keys' shifts all of a row's scores
        alike, and the values' passes through weights that sum to 1, into the next layer's.
        """
        op, width = self.op, self.backbone.hidden_size
        size = width // self.backbone.attention_heads
        # The scores' scale goes into the queries' weights.
        scale = np.where(np.arange(3 * width) < width, size**-0.5, 1).astype(np.float32)
        query_bias, _, value_bias = np.split(qkv.bias.numpy() * scale, 3)
        rows = op("Reshape", op("MatMul", hidden, qkv.weight.numpy() * scale), integers(-1, size))
        query, key, value = (op("Gather", rows, indices) for indices in self.qkv_rows)
        query = op("Add", query, query_bias.reshape(-1, 1, size))
        scores = op("MatMul", query, op("Transpose", key, perm=[0, 1, 3, 2]))
        weights = op("Softmax", op("Add", scores, self.padding), axis=-1)
        context = op("Reshape", op("MatMul", weights, value), integers(-1, size))
        context = op("Reshape", op("Gather", context, self.context_rows), integers(-1, width))
        weight = output.weight.numpy()
        return op("Add", op("MatMul", context, weight), output.bias.numpy() + value_bias @ weight)

    def _dense(self, hidden: str, dense: Affine) -> str:
        return self.op("Add", self.op("MatMul", hidden, dense.weight.numpy()), dense.bias.numpy())

    def _norm(self, hidden: str, norm: Affine) -> str:
        weight, bias, epsilon = norm.weight.numpy(), norm.bias.numpy(), float(self.backbone.epsilon)
        return self.op("LayerNormalization", hidden, weight, bias, epsilon=epsilon)

    def _activate(self, hidden: str) -> str:
        """Both GELUs are spelt the way that ONNX Runtime knows, and fuses into one node."""
        op, number = self.op, np.float32
        if self.backbone.activation == "relu":
            return op("Relu", hidden)
        if self.backbone.activation == "gelu":
            curve = op("Erf", op("Div", hidden, number(math.sqrt(2))))
        else:
            cubic = op("Mul", op("Pow", hidden, number(3)), number(0.044715))
            curve = op("Tanh", op("Mul", op("Add", hidden, cubic), number(math.sqrt(2 / math.pi))))
        return op("Mul", op("Mul", hidden, number(0.5)), op("Add", curve, number(1)))

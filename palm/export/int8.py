"""Eight-bit weights for a graph's dense layers and large tables."""

import numpy as np
from onnx import TensorProto

from palm.export.onnx_graph import RUNTIME_DOMAIN, OnnxGraph

_LEAST_TABLE_ROWS = 2048
LEVELS = 127
MIDDLE = np.uint8(128)


def quantize(graph: OnnxGraph) -> dict[str, str]:
    """Rewrite the tables so far, and the dense layers of a plug-in backbone.

    Gives, for each table that shrank, a value to restore it.
    """
    nodes, graph.nodes = graph.nodes, []
    restored = {}
    for node in nodes:
        if node.op_type == "MatMul" and _is_matrix(graph, node.input[1]):
            _multiply(graph, node.input[0], graph.weights[node.input[1]])
        elif (
            node.op_type == "Gather"
            and _is_matrix(graph, node.input[0])
            and len(graph.weights[node.input[0]]) >= _LEAST_TABLE_ROWS
            and not any(attribute.i for attribute in node.attribute)
        ):
            table = graph.weights[node.input[0]]
            rows, scales = _rounded(table, np.abs(table).max(1, keepdims=True))
            restored[node.input[0]] = _scaled(graph, graph.name(rows), graph.name(scales))
            _scaled(graph, *(graph.op("Gather", part, node.input[1]) for part in (rows, scales)))
        else:
            graph.nodes.append(node)
            continue
        graph.nodes[-1].output[:] = node.output
    return restored


def _multiply(graph: OnnxGraph, tokens: str, weight: np.ndarray) -> None:
    """Each token gets a scale of its own.

    With the usual one scale for a batch, an outlier would coarsen all other tokens, and a row's
    answer would depend on the rows beside it.
    """
    op = graph.op
    # A vector of zeros rounds to anything, and its scale makes the product zero all the same.
    largest = op("ReduceMax", op("Abs", tokens), axes=[-1])
    rounded = op("QuantizeLinear", op("Div", tokens, largest), np.float32(1 / LEVELS), MIDDLE)
    multiply_bytes(graph, rounded, MIDDLE, largest, weight / LEVELS)


def multiply_bytes(
    graph: OnnxGraph, rounded: str, zero: np.uint8, steps: str, weight: np.ndarray
) -> str:
    """((rounded - zero) * steps) @ weight, with a step for each token.

    AVX2 sums the products of two neighbouring rows in 16 bits, so the two must share one range.
    """
    sums = np.add.reduceat(weight, np.arange(0, len(weight), 2))
    columns, scales = _rounded(weight, np.maximum(np.abs(weight).max(0), np.abs(sums).max(0)))
    # The operator's schema has no scale by row, so the steps are a product of their own.
    inputs = (rounded, columns, np.float32(1), scales, zero)
    return graph.op("Mul", graph.op("MatMulIntegerToFloat", *inputs, domain=RUNTIME_DOMAIN), steps)


def _is_matrix(graph: OnnxGraph, name: str) -> bool:
    weight = graph.weights.get(name)
    return weight is not None and weight.ndim == 2 and weight.dtype == np.float32


def _rounded(matrix: np.ndarray, largest: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scales = np.where(largest > 0, largest / LEVELS, 1).astype(np.float32)
    return np.rint(matrix / scales).astype(np.int8), scales


def _scaled(graph: OnnxGraph, rows: str, scales: str) -> str:
    return graph.op("Mul", graph.op("Cast", rows, to=TensorProto.FLOAT), scales)

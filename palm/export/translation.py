"""A traced Paddle program as an ONNX model, one operation at a time."""

from pathlib import Path
from typing import Any

import onnx

from palm.attrs import Attr
from palm.export.onnx_graph import OnnxGraph
from palm.export.onnx_operations import OPERATIONS, Step, UntranslatableError, dtype_of
from palm.runtime import paddle


def translate(prefix: Path) -> onnx.ModelProto:
    """The program saved at `prefix`, or an `UntranslatableError`."""
    saved, graph = paddle.jit.load(str(prefix)), OnnxGraph()
    weights = {tensor.name: tensor.numpy() for tensor in saved.state_dict().values()}
    values: dict[int, Any] = {}
    for operation in saved.program().global_block().ops:
        kind, attrs = operation.name().partition(".")[2], operation.attrs()
        operands = operation.operands_source()
        inputs: list[Any] = [
            values[value.id] if value.initialized() else None for value in operands
        ]
        made: Any
        if kind == "shadow_output":
            graph.output(attrs["output_name"], _attr_of(operands[0]), graph.name(inputs[0]))
            continue
        if kind == "data":
            made = graph.input(attrs["name"], _attr_of(operation.result(0)))
        elif kind == "parameter" and attrs["parameter_name"] in weights:
            made = weights[attrs["parameter_name"]]
        elif operation.name() == "builtin.combine":
            made = inputs
        elif operation.name() == "builtin.split":
            made = tuple(inputs[0])
        elif operation.name().startswith("pd_op.") and kind in OPERATIONS:
            made = OPERATIONS[kind](Step(graph, operation, inputs))
        else:
            raise UntranslatableError(operation)
        results = made if isinstance(made, tuple) else (made,)
        # Some operations have further results, for their gradients alone.
        values.update(zip((value.id for value in operation.results()), results, strict=False))
    return graph.model()


def _attr_of(value: Any) -> Attr:
    return Attr(tuple(value.shape), dtype_of(value).name)

"""Paddle's common operations as ONNX nodes: all that the built-in heads use."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from onnx import helper

from palm.export.onnx_graph import OnnxGraph, Value, integers
from palm.export.onnx_kernels import OnnxKernels

_DTYPES = ("bool", "int32", "int64", "float32")


class UntranslatableError(Exception):
    """An operation, or a use of one, that has no form here. Its text is the operation's name."""

    def __init__(self, operation: Any) -> None:
        super().__init__(operation.name().partition(".")[2])


def dtype_of(value: Any) -> np.dtype:
    if (name := value.dtype.name.lower()) not in _DTYPES:
        raise UntranslatableError(value.get_defining_op())
    return np.dtype(name)


class Step:
    """One operation of a program. Each input is a `Value`, a list of them, or None if left out."""

    def __init__(self, graph: OnnxGraph, operation: Any, inputs: list[Any]) -> None:
        self.graph, self.op, self.inputs = graph, graph.op, inputs
        self.operation, self.attrs = operation, operation.attrs()
        self.operands, self.result = operation.operands_source(), operation.result(0)

    def require(self, condition: object) -> None:
        if not condition:
            raise UntranslatableError(self.operation)

    def constant(self, index: int) -> np.ndarray:
        self.require(isinstance(self.inputs[index], np.ndarray))
        return np.ravel(self.inputs[index])

    def cast(self, index: int, dtype: np.dtype | None = None) -> Value:
        """An input in this type; by default, in the result's."""
        dtype = dtype_of(self.result) if dtype is None else dtype
        same = dtype_of(self.operands[index]) == dtype
        return self.inputs[index] if same else self._as(self.inputs[index], dtype)

    def sizes(self, index: int) -> Value:
        """An input as a vector of int64, which Paddle may give number by number."""
        given = self.inputs[index]
        if isinstance(given, np.ndarray):
            return given.astype(np.int64).ravel()
        parts = given if isinstance(given, list) else [given]
        wide = (self._as(part, np.dtype(np.int64)) for part in parts)
        return self.op("Concat", *(self.op("Reshape", part, integers(-1)) for part in wide), axis=0)

    def _as(self, value: Value, dtype: np.dtype) -> Value:
        if isinstance(value, str):
            return self.op("Cast", value, to=helper.np_dtype_to_tensor_dtype(dtype))
        return value.astype(dtype)


def _elementwise(kind: str, step: Step) -> Value:
    step.require(dtype_of(step.result).kind in ("fi" if kind in ("Add", "Sub", "Mul") else "f"))
    return step.op(kind, *map(step.cast, range(len(step.inputs))))


def _equal(step: Step) -> Value:
    dtype = np.result_type(*map(dtype_of, step.operands))
    return step.op("Equal", step.cast(0, dtype), step.cast(1, dtype))


def _scale(step: Step) -> Value:
    dtype, factor, bias = dtype_of(step.result), step.constant(1)[0], step.attrs["bias"]
    step.require(step.attrs["bias_after_scale"] and dtype.kind != "b")
    step.require(dtype.kind == "f" or factor % 1 == bias % 1 == 0)
    scaled = step.op("Mul", step.cast(0), dtype.type(factor))
    return step.op("Add", scaled, dtype.type(bias)) if bias else scaled


def _clip(step: Step) -> Value:
    # Paddle writes an open end as a float near the type's limit, which may round past it.
    dtype, ends = dtype_of(step.result), [step.constant(index).item() for index in (1, 2)]
    if dtype.kind == "i":
        ends = [min(max(end, np.iinfo(dtype).min), np.iinfo(dtype).max) for end in ends]
    return step.op("Clip", step.cast(0), *map(dtype.type, ends))


def _dropout(step: Step) -> Value:
    step.require(step.attrs["is_test"] and step.attrs["mode"] == "upscale_in_train")
    return step.inputs[0]


def _gelu(step: Step) -> Value:
    form = "gelu_tanh" if step.attrs["approximate"] else "gelu"
    return OnnxKernels(step.graph).activate(step.inputs[0], form)


def _matmul(step: Step) -> Value:
    factors = list(step.inputs)
    for index, flag in enumerate(("transpose_x", "transpose_y")):
        if step.attrs[flag] and (rank := len(step.operands[index].shape)) > 1:
            order = [*range(rank - 2), rank - 1, rank - 2]
            factors[index] = step.op("Transpose", factors[index], perm=order)
    return step.op("MatMul", *factors)


def _layer_norm(step: Step) -> Value:
    (vectors, gain, bias), (*leading, width) = step.inputs, step.operands[0].shape
    step.require(step.attrs["begin_norm_axis"] == len(leading) and width > 0)
    gain = np.ones(width, np.float32) if gain is None else gain
    affine = [gain] if bias is None else [gain, bias]
    return step.op("LayerNormalization", vectors, *affine, epsilon=step.attrs["epsilon"])


def _sum(step: Step) -> Value:
    axes = step.constant(1).astype(np.int64)
    return step.op("ReduceSum", step.cast(0), axes, keepdims=int(step.attrs["keepdim"]))


def _cumsum(step: Step) -> Value:
    step.require(not any(step.attrs[flag] for flag in ("flatten", "exclusive", "reverse")))
    return step.op("CumSum", step.cast(0), step.constant(1)[0])


def _topk(step: Step) -> tuple[Value, ...]:
    options = {key: int(step.attrs[key]) for key in ("axis", "largest")}
    return tuple(step.graph.node("TopK", [step.inputs[0], step.sizes(1)], 2, options))


def _gather(step: Step) -> Value:
    step.require(len(step.operands[1].shape) < 2)
    return step.op("Gather", *step.inputs[:2], axis=int(step.constant(2)[0]))


def _embedding(step: Step) -> Value:
    step.require(step.attrs["padding_idx"] == -1)
    return step.op("Gather", step.inputs[1], step.inputs[0])


def _slice(step: Step) -> Value:
    axes, dropped = integers(*step.attrs["axes"]), step.attrs["decrease_axis"]
    # For the last item Paddle may write the range from -1 to 0, which in ONNX is empty.
    step.require(not dropped or (step.constant(1) >= 0).all())
    part = step.op("Slice", step.inputs[0], step.sizes(1), step.sizes(2), axes)
    return step.op("Squeeze", part, integers(*dropped)) if dropped else part


def _flatten(step: Step) -> Value:
    tensor, rank = step.inputs[0], len(step.operands[0].shape)
    step.require(rank)
    before = step.op("Shape", tensor, end=step.attrs["start_axis"])
    after = step.op("Shape", tensor, start=step.attrs["stop_axis"] % rank + 1)
    return step.op("Reshape", tensor, step.op("Concat", before, integers(-1), after, axis=0))


def _squeeze(step: Step) -> Value:
    axes = step.constant(1).astype(np.int64)
    step.require(len(axes) and all(step.operands[0].shape[axis] == 1 for axis in axes.tolist()))
    return step.op("Squeeze", step.inputs[0], axes)


def _unsqueeze(step: Step) -> Value:
    tensor = step.inputs[0]
    for axis in step.constant(1):  # Paddle counts each axis after adding the one before.
        tensor = step.op("Unsqueeze", tensor, integers(axis))
    return tensor


def _stack(step: Step) -> Value:
    axis = step.attrs["axis"]
    parts = (step.op("Unsqueeze", part, integers(axis)) for part in step.inputs[0])
    return step.op("Concat", *parts, axis=axis)


def _unbind(step: Step) -> list[Value]:
    axis = step.attrs["axis"]
    places = np.arange(step.operands[0].shape[axis], dtype=np.int64)
    return [step.op("Gather", step.inputs[0], place, axis=axis) for place in places]


_ELEMENTWISE = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div"} | {
    name: name.title() for name in ("tanh", "relu", "sigmoid", "exp", "log", "sqrt")
}

# A tuple stands for several results, and a list for one result that holds several tensors.
OPERATIONS: dict[str, Callable[[Step], Any]] = {
    **{name: partial(_elementwise, kind) for name, kind in _ELEMENTWISE.items()},
    "assign": lambda s: s.inputs[0],
    "cast": lambda s: s.cast(0),
    "clip": _clip,
    "concat": lambda s: s.op("Concat", *s.inputs[0], axis=int(s.constant(1)[0])),
    "cumsum": _cumsum,
    "dropout": _dropout,
    "embedding": _embedding,
    "equal": _equal,
    "flatten": _flatten,
    "full": lambda s: np.full(s.attrs["shape"], s.attrs["value"], dtype_of(s.result)),
    "full_int_array": lambda s: integers(*s.attrs["value"]),
    "gather": _gather,
    "gelu": _gelu,
    "layer_norm": _layer_norm,
    "matmul": _matmul,
    "nonzero": lambda s: s.op("Transpose", s.op("NonZero", s.inputs[0]), perm=[1, 0]),
    "reshape": lambda s: s.op("Reshape", s.inputs[0], s.sizes(1)),
    "scale": _scale,
    "shape64": lambda s: s.op("Shape", s.inputs[0]),
    "slice": _slice,
    "softmax": lambda s: s.op("Softmax", s.inputs[0], axis=s.attrs["axis"]),
    "squeeze": _squeeze,
    "stack": _stack,
    "sum": _sum,
    "topk": _topk,
    "unbind": _unbind,
    "unsqueeze": _unsqueeze,
}

"""An ONNX graph under construction, which holds each distinct weight once."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from palm.attrs import Attr

OPSET = 17
RUNTIME_DOMAIN = "com.microsoft"
_IR_VERSION = 8

Value = str | np.ndarray | np.generic
"""The name of a value in the graph, or a constant."""


class OnnxGraph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []
        self.weights: dict[str, np.ndarray] = {}
        self._opsets = {"": OPSET}
        self._numbers = count()

    def input(self, name: str, attr: Attr, default: np.ndarray | None = None) -> str:
        self.inputs.append(_declared(name, attr))
        if default is not None:
            self.weights[name] = default
        return name

    def output(self, name: str, attr: Attr, value: str) -> None:
        self.nodes.append(helper.make_node("Identity", [value], [name]))
        self.outputs.append(_declared(name, attr))

    def name(self, value: Value) -> str:
        """A constant is named by its content, so a weight that two parts share is stored once."""
        if isinstance(value, str):
            return value
        array = np.asarray(value, order="C")
        digest = hashlib.sha256(f"{array.dtype}{array.shape}".encode())
        digest.update(array.data)
        name = f"weight_{digest.hexdigest()[:20]}"
        self.weights.setdefault(name, array)
        return name

    def op(self, kind: str, *inputs: Value, **attributes: Any) -> str:
        """Add a node with one output, and give that output's name."""
        return self.node(kind, inputs, 1, attributes)[0]

    @contextmanager
    def only_if(
        self, switch: str, attrs: Mapping[str, Attr], **otherwise: str
    ) -> Iterator[dict[str, str]]:
        """The block's nodes run only if `switch` is true; else a result is `otherwise`, or empty.

        The block names its results in the mapping, where the guarded ones then replace them.
        """
        start, results = len(self.nodes), dict[str, str]()
        yield results
        empty = {key: np.zeros([0] * len(a.shape), a.dtype) for key, a in attrs.items()}
        branches = {}
        for branch, values in (("then_branch", results), ("else_branch", empty | otherwise)):
            ends = [
                _declared(self.op("Identity", values[key]), Attr((-1,) * len(a.shape), a.dtype))
                for key, a in attrs.items()
            ]
            branches[branch] = helper.make_graph(self.nodes[start:], branch, [], ends)
            del self.nodes[start:]
        results.update(zip(attrs, self.node("If", [switch], len(attrs), branches), strict=True))

    def include(self, part: onnx.ModelProto, inputs: Mapping[str, str]) -> list[str]:
        """Add another model's nodes, fed by `inputs`, and give the names of its outputs."""
        prefix, names = f"part{next(self._numbers)}/", {"": "", **inputs}
        for tensor in part.graph.initializer:
            names[tensor.name] = self.name(numpy_helper.to_array(tensor))
        for node in part.graph.node:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                names[node.output[0]] = self.name(numpy_helper.to_array(node.attribute[0].t))
            else:
                self.nodes.append(_renamed(deepcopy(node), names, prefix))
        for opset in part.opset_import:
            self._opsets.setdefault(opset.domain, opset.version)
        return [names.get(output.name, prefix + output.name) for output in part.graph.output]

    def model(self) -> onnx.ModelProto:
        """The finished model, without the nodes and weights that no output depends on."""
        needed, kept = {output.name for output in self.outputs}, []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                kept.append(node)
                needed.update(_reads(node))
        model = helper.make_model(
            helper.make_graph(kept[::-1], "palm", self.inputs, self.outputs),
            producer_name="palm",
            ir_version=_IR_VERSION,
            opset_imports=[helper.make_opsetid(*opset) for opset in self._opsets.items()],
        )
        for name in [name for name in self.weights if name in needed]:
            model.graph.initializer.append(numpy_helper.from_array(self.weights[name], name))
        return model

    def node(
        self, kind: str, inputs: Sequence[Value], outputs: int, attributes: Mapping[str, Any]
    ) -> list[str]:
        names = [f"{kind}_{next(self._numbers)}" for _ in range(outputs)]
        self.nodes.append(helper.make_node(kind, list(map(self.name, inputs)), names, **attributes))
        self._opsets.setdefault(attributes.get("domain", ""), 1)
        return names


def integers(*values: int) -> np.ndarray:
    return np.array(values, np.int64)


def _declared(name: str, attr: Attr) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(attr.dtype))
    shape = [None if axis == -1 else axis for axis in attr.shape]
    return helper.make_tensor_value_info(name, kind, shape)


def _subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for graph in _subgraphs(node):
        for inner in graph.node:
            yield from _reads(inner)


def _renamed(node: onnx.NodeProto, names: Mapping[str, str], prefix: str) -> onnx.NodeProto:
    node.name = ""
    node.input[:] = [names.get(name, prefix + name) for name in node.input]
    node.output[:] = [name and prefix + name for name in node.output]
    for graph in _subgraphs(node):
        for value in (*graph.input, *graph.output, *graph.value_info, *graph.initializer):
            value.name = names.get(value.name, prefix + value.name)
        for inner in graph.node:
            _renamed(inner, names, prefix)
    return node

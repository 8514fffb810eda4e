"""A model as one ONNX graph, joined from its backbone's and each head's."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial, reduce
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

import numpy as np
import onnx

from palm.attrs import Attr, Attrs
from palm.backbones.transformer import State, Transformer
from palm.export.contents import Contents
from palm.export.converter import convert
from palm.export.int8 import quantize
from palm.export.int8_kernels import Int8Kernels
from palm.export.onnx_graph import OPSET, OnnxGraph
from palm.export.onnx_kernels import OnnxKernels, OnnxLayout
from palm.export.onnx_operations import UntranslatableError
from palm.export.tracing import SWITCH, trace_features, trace_head
from palm.export.translation import translate
from palm.inference.engines.graph import GRAPH_FILES
from palm.inference.signature import Signature
from palm.kernels import choose_kernels
from palm.runtime import nn

_BACKBONE = "The backbone"
_PACKED = Attr((-1, -1), "float32")
# A protocol buffer ends at 2 GB.
_MOST_INLINE_BYTES = 1_900_000_000


class OnnxWriter:
    """Converts the parts once, and can then write the graph in either precision."""

    def __init__(self, contents: Contents) -> None:
        self.contents, self.model = contents, contents.model
        with TemporaryDirectory(prefix="palm-export-") as scratch:
            programs = {}
            # A subclass may compute anything, so it is traced like any other plug-in.
            if type(self.model.backbone) is not Transformer:
                programs[_BACKBONE] = Path(scratch, "backbone")
                trace_features(contents, programs[_BACKBONE])
            for index, head in enumerate(contents.outputs):
                programs[f"Head {head!r}"] = prefix = Path(scratch, f"head{index}")
                trace_head(self.model, head, self._inputs_of(head), prefix)
            self._parts = {what: _read(what, prefix) for what, prefix in programs.items()}

    def write(self, folder: Path, *, int8: bool) -> Signature:
        contents, graph = self.contents, OnnxGraph()
        values = {name: graph.input(name, attr) for name, attr in contents.inputs.items()}
        features = self._write_features(graph, values, int8)
        # Heads stay in float32: they are small, and no later layer could absorb their error.
        restored = quantize(graph) if int8 else {}
        names = contents.output_names()
        for head, attrs in contents.outputs.items():
            guard = nullcontext(dict[str, str]())
            if switch := contents.switches.get(head):
                guard = graph.only_if(graph.input(switch, SWITCH, np.array([True])), attrs)  # type: ignore[assignment]
            with guard as results:
                own = {key: restored.get(value, value) for key, value in features[head].items()}
                outputs = graph.include(self._parts[f"Head {head!r}"], own)
                results.update(zip(attrs, outputs, strict=True))
            for key, attr in attrs.items():
                graph.output(names[head][key], attr, results[key])
        _save(graph, folder / GRAPH_FILES["onnx"])
        return Signature("onnx", int8, contents.inputs, names, contents.switches)

    def _write_features(
        self, graph: OnnxGraph, inputs: dict[str, str], int8: bool
    ) -> dict[str, dict[str, str]]:
        """The names of what each head reads."""
        model, heads = self.model, list(self.contents.outputs)
        if _BACKBONE in self._parts:
            outputs = iter(graph.include(self._parts[_BACKBONE], inputs))
            return {head: {key: next(outputs) for key in self._inputs_of(head)} for head in heads}
        model.backbone.use_kernels(Int8Kernels(graph) if int8 else OnnxKernels(graph))
        try:
            features = model.features(inputs, heads, partial(self._guard, graph))
        finally:
            model.backbone.use_kernels(choose_kernels("auto"))
        # The word table comes as the parameter itself.
        return {
            head: {k: v if isinstance(v, str) else graph.name(v.numpy()) for k, v in own.items()}
            for head, own in features.items()
        }

    def _guard(
        self, graph: OnnxGraph, state: State, layers: Sequence[nn.Layer], heads: Sequence[str]
    ) -> State:
        encoder = self.model.backbone
        asked = reduce(partial(graph.op, "Or"), [self.contents.switches[head] for head in heads])
        branch = graph.only_if(asked, {"tokens": _PACKED}, tokens=state.tokens)
        with cast(OnnxLayout, state.layout).branching(), branch as results:
            results["tokens"] = encoder.run(state, layers).tokens
        return state._replace(tokens=results["tokens"])

    def _inputs_of(self, head: str) -> Attrs:
        given = {**self.contents.inputs, **self.model.backbone.outputs}
        return {name: given[name] for name in self.model.heads[head].inputs}


def _read(what: str, prefix: Path) -> onnx.ModelProto:
    try:
        return translate(prefix)
    except UntranslatableError as lacking:
        return onnx.load(convert(what, prefix, OPSET, str(lacking)))


def _save(graph: OnnxGraph, file: Path) -> None:
    model, weights = graph.model(), file.with_name(f"{file.name}.data")
    size = sum(graph.weights[tensor.name].nbytes for tensor in model.graph.initializer)
    weights.unlink(missing_ok=True)
    onnx.save(model, file, save_as_external_data=size > _MOST_INLINE_BYTES, location=weights.name)

"""A bundle's graph as a predictor's runtime."""

from collections.abc import Mapping, Sequence
from copy import copy
from pathlib import Path
from typing import Protocol

import numpy as np

from palm.attrs import BATCH, TOKENS, Arrays
from palm.errors import PalmError, suggest
from palm.files.checksums import damaged
from palm.inference.manifest import MANIFEST, Manifest
from palm.inference.passes import Runtime
from palm.inference.signature import Signature

GRAPH_FILES = {"paddle": "model.json", "onnx": "model.onnx"}
PADDLE_WEIGHTS = "model.pdiparams"


class Engine(Protocol):
    """Runs a graph file, for any number of threads."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    threads: int

    @property
    def on_one_thread(self) -> "Engine | None":
        """The same graph for calls side by side, each on its caller's thread, if that can be."""

    def run(self, outputs: Sequence[str], inputs: Arrays) -> list[np.ndarray]: ...


def open_bundle(manifest: Manifest) -> Runtime:
    with manifest.reading():
        signature = Signature.from_json(manifest.graph)
        if signature.format not in GRAPH_FILES:
            hint = suggest(signature.format, GRAPH_FILES, noun="formats")
            raise PalmError(f"{manifest.folder} has the format {signature.format!r}. {hint}")
        for head in manifest.heads().keys() - signature.outputs.keys():
            raise damaged(manifest.folder / MANIFEST, f"its graph has no head {head!r}")
    manifest.file(GRAPH_FILES[signature.format])
    if signature.format == "paddle":
        manifest.file(PADDLE_WEIGHTS)
    return GraphRuntime(manifest.folder, signature)


class GraphRuntime:
    def __init__(self, folder: Path, signature: Signature) -> None:
        self.signature = signature
        file = folder / GRAPH_FILES[signature.format]
        self._engine = _start_engine(file, signature.format)
        inputs = {*signature.inputs, *signature.switches.values()}
        outputs = {name for names in signature.outputs.values() for name in names.values()}
        if inputs != set(self._engine.inputs) or not outputs <= set(self._engine.outputs):
            raise damaged(file, f"its inputs and outputs are not those that {MANIFEST} names")

    def __call__(self, inputs: Arrays, heads: Sequence[str]) -> dict[str, Arrays]:
        signature = self.signature
        feed = {
            name: inputs[name] if name in inputs else self._stand_in(name, inputs)
            for name in signature.inputs
        }
        for switch in signature.switches.values():
            feed[switch] = np.array([any(signature.switches.get(h) == switch for h in heads)])
        wanted = [signature.outputs[head] for head in heads]
        names = list({name: None for outputs in wanted for name in outputs.values()})
        arrays = dict(zip(names, self._engine.run(names, feed), strict=True))
        return {
            head: {key: arrays[name] for key, name in outputs.items()}
            for head, outputs in zip(heads, wanted, strict=True)
        }

    @property
    def threads(self) -> int:
        return self._engine.threads

    def on_one_thread(self) -> Runtime | None:
        if (engine := self._engine.on_one_thread) is None:
            return None
        other = copy(self)
        other._engine = engine
        return other

    def _stand_in(self, name: str, inputs: Arrays) -> np.ndarray:
        """Zeros for an input that only another task's reader gives and its heads read."""
        attr = self.signature.inputs[name]
        sizes: Mapping[int | str, int] = dict(
            zip((BATCH, TOKENS), inputs["input_ids"].shape, strict=True)
        )
        return np.zeros([sizes.get(axis) or int(axis) for axis in attr.shape], attr.dtype)


def _start_engine(file: Path, format: str) -> Engine:
    if format == "onnx":
        from palm.inference.engines.onnx_runtime import OnnxEngine

        return OnnxEngine(file)
    from palm.inference.engines.paddle_inference import PaddleEngine

    return PaddleEngine(file, file.with_name(PADDLE_WEIGHTS))

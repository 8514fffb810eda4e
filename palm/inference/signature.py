"""How a bundle's graph is called: the `graph` section of its manifest."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from palm.attrs import Attr, Attrs


@dataclass(frozen=True)
class Signature:
    format: str
    int8: bool
    inputs: Attrs
    outputs: Mapping[str, Mapping[str, str]]
    """For each head, the graph's name for each output that its target reads."""
    switches: Mapping[str, str]
    """For each costly head, the boolean input that says whether to compute it."""

    def to_json(self) -> dict[str, Any]:
        return {
            "format": self.format,
            "int8": self.int8,
            "inputs": {n: {"shape": a.shape, "dtype": a.dtype} for n, a in self.inputs.items()},
            "outputs": self.outputs,
            "switches": self.switches,
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Signature":
        inputs = {name: Attr(**attr) for name, attr in data["inputs"].items()}
        outputs = {head: dict(names.items()) for head, names in data["outputs"].items()}
        return cls(data["format"], data["int8"], inputs, outputs, dict(data["switches"].items()))

"""A model's shape and weights as plain arrays, and the cuts that make them smaller."""

import copy
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from palm.model.model import Model
from palm.model.state import taking_state
from palm.model.trees import Tree
from palm.runtime import paddle

_IN_A_LAYER = re.compile(r"(backbone|private\..+)\.layers\.(\d+)\.(.+)")


class Units(NamedTuple):
    """What is left of one feed-forward layer."""

    kept: np.ndarray
    contraction: np.ndarray
    """The new weights from those units to the layer's output."""


@dataclass(frozen=True)
class Weights:
    options: Mapping[str, Any]
    """The Transformer's."""
    private: Mapping[str, int]
    """How many private layers each task has, if any."""
    state: Tree

    @classmethod
    def of(cls, model: Model) -> "Weights":
        with taking_state(model) as live:
            state = {
                name: value.numpy() if paddle.is_tensor(value) else copy.deepcopy(value)
                for name, value in live.items()
            }
        private = {task: model.private_count(task) for task in model.private}
        return cls(model.backbone.options(), private, state)

    @property
    def layers(self) -> int:
        return self.options["layers"]

    @property
    def units(self) -> int:
        return self.options.get("intermediate_size") or 4 * self.options["hidden_size"]

    @property
    def words(self) -> int:
        return self.options["vocab_size"]

    @property
    def size(self) -> int:
        """In bytes."""
        return sum(getattr(value, "nbytes", 0) for value in self.state.values())

    @property
    def feed_forward_share(self) -> float:
        """Of the layers' weights, each of which is multiplied once for every token."""
        found = [(m[3], v.size) for name, v in self.state.items() if (m := _IN_A_LAYER.match(name))]
        own = sum(size for part, size in found if part.startswith(("expand.", "contract.")))
        return own / sum(size for _, size in found) if found else 0.0

    def with_layers(self, kept: Sequence[int]) -> "Weights":
        """Private copies go with their originals. The first layer must be among the `kept`."""
        places = {old: new for new, old in enumerate(kept)}
        private = {
            task: count
            for task, had in self.private.items()
            if (count := sum(old >= self.layers - had for old in kept))
        }
        gone = tuple(f"private.{task}." for task in self.private.keys() - private.keys())
        state = {}
        for name, value in self.state.items():
            if found := _IN_A_LAYER.match(name):
                # ModernBERT's last layer holds the norm that ends the encoder.
                old = kept[-1] if found[3].startswith("final_norm.") else int(found[2])
                name = f"{found[1]}.layers.{places[old]}.{found[3]}" if old in places else ""
            if name and not name.startswith(gone):
                state[name] = value
        options = {**self.options, "layers": len(kept)}
        if own := options.get("family_options"):
            options["family_options"] = {key: [of[at] for at in kept] for key, of in own.items()}
        return Weights(options, private, state)

    def with_units(self, left: Mapping[str, Units]) -> "Weights":
        """`left` has equally many feed-forward units for every layer, by the layer's name."""
        state = dict(self.state)
        for layer, (units, contraction) in left.items():
            state[f"{layer}.contract.weight"] = contraction
            for name in {f"{layer}.expand.weight", f"{layer}.expand.bias"} & state.keys():
                # A gated layer has two columns for a unit, one in each half.
                halves = range(0, state[name].shape[-1], self.units)
                state[name] = state[name].take(np.concatenate([units + at for at in halves]), -1)
        return replace(self, options={**self.options, "intermediate_size": len(units)}, state=state)

    def with_words(self, kept: Sequence[int], names: Sequence[str]) -> "Weights":
        """`names` are those of the heads' arrays that have an entry for each word."""
        tables = [name for name in self.state if name.endswith(".embeddings.words")]
        state = self.state | {name: self.state[name][list(kept)] for name in (*tables, *names)}
        return replace(self, options={**self.options, "vocab_size": len(kept)}, state=state)

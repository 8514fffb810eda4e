"""What a family of encoders consists of, and how its settings become the Transformer's options."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from palm import hub
from palm.backbones.naming import Naming
from palm.errors import PalmError
from palm.runtime import nn

_MAX_SIZE = 100_000_000
REQUIRED = None
_MAX_LAYERS = 10_000

Feature = tuple[tuple[Any, ...], str]
Parts = tuple[nn.Layer, list[nn.Layer]]
"""An encoder's embeddings and blocks."""

ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_python": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
}

# Settings that change the computation, though every weight would still fit: the values that
# palm computes, and what any other asks for.
_FEATURES: dict[str, Feature] = {
    "position_embedding_type": (("absolute",), "positions that are not absolute"),
    "is_decoder": ((False,), "causal attention"),
    "add_cross_attention": ((False,), "cross-attention"),
    "pruned_heads": (({},), "pruned attention heads"),
    "quantization_config": ((), "quantised weights"),
    "auto_map": (({},), "the model's own code"),
    "pre_layer_norm": ((False,), "a norm before each layer"),
    "normalize_before": ((False,), "a norm before each layer"),
    "pool_act": (("tanh",), "a pooler without tanh"),
    "task_id": ((0,), "a task embedding other than the first"),
}


class Sizes(NamedTuple):
    width: int
    inner: int
    heads: int
    layers: int
    tables: Mapping[str, int]
    """The rows of each embedding table."""
    start: nn.initializer.Initializer


@dataclass(frozen=True)
class Family:
    title: str
    settings: Mapping[str, tuple[tuple[str, ...], Any]]
    """For each option, the keys that may give it, first found first, and its default."""
    naming: Naming
    """What transformers calls the weights."""
    build: Callable[..., Parts]
    """Takes `Sizes` and, as keywords, the family's own options."""
    own_options: Callable[[Mapping[str, Any], int, Path], dict[str, Any]] | None = None
    """Reads those from the settings of a model of so many layers. None for BERT's own block."""
    features: Mapping[str, Feature | None] = field(default_factory=dict)
    """Further settings to refuse, or with None, one that this family does not heed."""
    activation_key: str = "hidden_act"
    usual_rate: float = 1.0


def translate(family: Family, config: Mapping[str, Any], where: Path) -> dict[str, Any]:
    """The Transformer's options for a model's settings, which were read from `where`."""
    for key, feature in {**_FEATURES, **family.features}.items():
        if feature and config.get(key) is not None and config[key] not in feature[0]:
            raise unsupported(where, key, config[key], feature[1])
    options = {name: setting(config, *rule, where) for name, rule in family.settings.items()}
    options["intermediate_size"] = options["intermediate_size"] or 4 * options["hidden_size"]
    options["position_offset"] = hub.position_offset(config)
    options["activation"] = _activation(config, family.activation_key, where)
    if not config.get("use_task_id"):
        options["task_types"] = 0
    if family.own_options:
        own = family.own_options(config, min(options["layers"], _MAX_LAYERS), where)
        options |= {"family": config["model_type"], "family_options": own}
    return options


def unsupported(where: Path, key: str, value: object, feature: str) -> PalmError:
    return PalmError(
        f"{where} has {key}: {repr(value)[:80]}. palm does not support {feature}: "
        "choose another model, or write a backbone plug-in."
    )


def setting(config: Mapping[str, Any], keys: tuple[str, ...], default: Any, where: Path) -> Any:
    key = next((key for key in keys if config.get(key) is not None), None)
    if key is None:
        if default is REQUIRED:
            raise PalmError(f"{where} lacks {keys[0]}. Add it, or copy the file again.")
        return default
    value = config[key]
    if isinstance(default, float):
        if type(value) not in (int, float) or not 0 <= value < math.inf:
            raise PalmError(f"{where}: {key} must be a number, 0 or more, not {value!r}.")
        return float(value)
    least = 1 if default is REQUIRED else 0
    if type(value) is not int or not least <= value <= _MAX_SIZE:
        raise PalmError(
            f"{where}: {key} must be a whole number from {least} to {_MAX_SIZE:,}, not {value!r}."
        )
    return value


def _activation(config: Mapping[str, Any], key: str, where: Path) -> str:
    name = config.get(key) or config.get("activation") or "gelu"
    if not isinstance(name, str) or name not in ACTIVATIONS:
        raise PalmError(
            f"{where} names the activation {name!r}, which palm does not support. "
            f"It has {', '.join(ACTIVATIONS)}."
        )
    return ACTIVATIONS[name]

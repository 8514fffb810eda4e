"""What a family of encoders consists of, and how its settings become the Transformer's options."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from palm import hub
from palm.backbones.naming import Naming
from palm.errors import PalmError

_MAX_SIZE = 100_000_000
REQUIRED = None

_ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_python": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
}

# Settings that change the computation, though every weight would still fit: the values that
# palm computes, and what any other asks for.
_FEATURES: dict[str, tuple[tuple[Any, ...], str]] = {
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


@dataclass(frozen=True)
class Family:
    title: str
    settings: Mapping[str, tuple[tuple[str, ...], Any]]
    """For each option, the keys that may give it, first found first, and its default."""
    naming: Naming
    """What transformers calls the weights."""


def translate(family: Family, config: Mapping[str, Any], where: Path) -> dict[str, Any]:
    """The Transformer's options for a model's settings, which were read from `where`."""
    for key, (supported, feature) in _FEATURES.items():
        if config.get(key) is not None and config[key] not in supported:
            raise PalmError(
                f"{where} has {key}: {repr(config[key])[:80]}. palm does not support {feature}: "
                "choose another model, or write a backbone plug-in."
            )
    options = {name: _setting(config, *rule, where) for name, rule in family.settings.items()}
    options["intermediate_size"] = options["intermediate_size"] or 4 * options["hidden_size"]
    options["position_offset"] = hub.position_offset(config)
    options["activation"] = _activation(config, where)
    if not config.get("use_task_id"):
        options["task_types"] = 0
    return options


def _setting(config: Mapping[str, Any], keys: tuple[str, ...], default: Any, where: Path) -> Any:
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


def _activation(config: Mapping[str, Any], where: Path) -> str:
    name = config.get("hidden_act") or config.get("activation") or "gelu"
    if not isinstance(name, str) or name not in _ACTIVATIONS:
        raise PalmError(
            f"{where} names the activation {name!r}, which palm does not support. "
            f"It has {', '.join(_ACTIVATIONS)}."
        )
    return _ACTIVATIONS[name]

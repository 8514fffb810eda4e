"""The model families that are palm's one Transformer, and how their settings translate to it."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from palm import hub
from palm.errors import PalmError

FAMILIES = {
    "bert": "BERT",
    "ernie": "ERNIE",
    "roberta": "RoBERTa",
    "xlm-roberta": "XLM-R",
    "distilbert": "DistilBERT",
}

_MAX_SIZE = 100_000_000
_REQUIRED = None
# The Transformer's option: the keys that may give it, first found first, and its default.
_SETTINGS: dict[str, tuple[tuple[str, ...], Any]] = {
    "vocab_size": (("vocab_size",), _REQUIRED),
    "hidden_size": (("hidden_size", "dim"), _REQUIRED),
    "layers": (("num_hidden_layers", "n_layers"), _REQUIRED),
    "attention_heads": (("num_attention_heads", "n_heads"), _REQUIRED),
    "intermediate_size": (("intermediate_size", "hidden_dim"), 0),
    "max_positions": (("max_position_embeddings",), 512),
    "token_types": (("sent_type_vocab_size", "type_vocab_size"), 2),
    "task_types": (("task_type_vocab_size",), 3),
    "epsilon": (("layer_norm_eps",), 1e-12),
    "dropout": (("hidden_dropout_prob", "dropout"), 0.1),
    "attention_dropout": (("attention_probs_dropout_prob", "attention_dropout"), 0.1),
    "initializer_range": (("initializer_range",), 0.02),
}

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


def translate(config: Mapping[str, Any], where: Path) -> dict[str, Any]:
    """The Transformer's options for a model's settings, which were read from `where`."""
    family = config["model_type"]
    if not isinstance(family, str) or family not in FAMILIES:
        raise PalmError(
            f"{where} describes a model of type {family!r}, which palm does not support. "
            f"It loads {', '.join(FAMILIES.values())}; any other encoder needs a backbone plug-in."
        )
    for key, (supported, feature) in _FEATURES.items():
        if config.get(key) is not None and config[key] not in supported:
            raise PalmError(
                f"{where} has {key}: {repr(config[key])[:80]}. palm does not support {feature}: "
                "choose another model, or write a backbone plug-in."
            )
    options = {name: _setting(config, *rule, where) for name, rule in _SETTINGS.items()}
    options["intermediate_size"] = options["intermediate_size"] or 4 * options["hidden_size"]
    options["position_offset"] = hub.position_offset(config)
    options["activation"] = _activation(config, where)
    if family == "distilbert":
        options["token_types"] = 0
    if not config.get("use_task_id"):
        options["task_types"] = 0
    return options


def _setting(config: Mapping[str, Any], keys: tuple[str, ...], default: Any, where: Path) -> Any:
    key = next((key for key in keys if config.get(key) is not None), None)
    if key is None:
        if default is _REQUIRED:
            raise PalmError(f"{where} lacks {keys[0]}. Add it, or copy the file again.")
        return default
    value = config[key]
    if isinstance(default, float):
        if type(value) not in (int, float) or not 0 <= value < math.inf:
            raise PalmError(f"{where}: {key} must be a number, 0 or more, not {value!r}.")
        return float(value)
    least = 1 if default is _REQUIRED else 0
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

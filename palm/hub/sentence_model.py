"""How a sentence-transformers model makes one vector of a text, and what input it expects."""

import re
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from palm.errors import PalmError
from palm.hub.locating import locate, optional_file
from palm.hub.model_files import SAFETENSORS, read_json, read_json_list
from palm.hub.settings import max_length, read_config

POOLING_SWITCHES = {
    "first": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_length": "pooling_mode_mean_sqrt_len_tokens",
    "weighted_mean": "pooling_mode_weightedmean_tokens",
    "last": "pooling_mode_lasttoken",
}
"""By palm's name, each mode's switch in older versions. Several are joined in this order."""
_MODES = {"cls": "first", "max": "max", "mean": "mean", "weightedmean": "weighted_mean"}
_MODES |= {"mean_sqrt_len_tokens": "mean_sqrt_length", "lasttoken": "last"}
_ACTIVATIONS = {"Identity": None, "Tanh": "tanh", "ReLU": "relu", "GELU": "gelu"}
_VECTOR = "sentence_embedding"
_E5 = re.compile(r"(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?", re.IGNORECASE)
"""These models name their prefixes only in the prose of their cards."""


class Projection(TypedDict):
    """A dense layer on the pooled vector, which may first be scaled to length 1."""

    size: int
    activation: str | None
    normalize: bool


class OwnPooling(NamedTuple):
    modes: str
    """One of `POOLING_SWITCHES`, or several joined by "+"."""
    projections: list[Projection]
    weights: list[Path]
    """The file of each projection."""


class EncoderInput(NamedTuple):
    """What an encoder asks of a reader."""

    positions: int | None = None
    trained_length: int | None = None
    """A sentence encoder's `max_seq_length`."""
    prefix: str = ""
    search: tuple[str, str] | None = None
    """The prefixes of a query and of a document, if it has such."""


def own_pooling(source: str | Path, revision: str | None = None) -> OwnPooling | None:
    """A model's modules after the encoder, but for a last `Normalize`, which is a head's matter."""
    modules = _modules(source, revision)
    if modules[:1] and modules[0][0] == "Transformer":
        del modules[0]
    if not modules:
        return None
    (kind, folder), *later = modules
    if kind != "Pooling":
        raise _refusal(source, f"has a {kind[:80]} module")
    if (file := _module_file(source, folder, "config.json", revision)) is None:
        raise _refusal(source, f"has no config.json in {folder[:80]!r}, its Pooling module")
    pooling = OwnPooling(_modes(source, read_json(file), revision), [], [])
    for at, (kind, folder) in enumerate(later):
        if kind == "Dense":
            is_normalized = at > 0 and later[at - 1][0] == "Normalize"
            projection, weights = _dense(source, folder, revision, is_normalized)
            pooling.projections.append(projection)
            pooling.weights.append(weights)
        elif kind not in ("Normalize", "Dropout"):
            raise _refusal(source, f"has a {kind[:80]} module")
    return pooling


def pooling_config(pooling: str) -> dict[str, Any]:
    """The keys of a Pooling module: the switches, which all versions read, if they can say it."""
    modes = pooling.split("+")
    if modes != [mode for mode in POOLING_SWITCHES if mode in modes]:
        theirs = {mode: name for name, mode in _MODES.items()}
        return {"pooling_mode": [theirs[mode] for mode in modes]}
    usual = {"first", "mean", *modes}
    return {key: mode in modes for mode, key in POOLING_SWITCHES.items() if mode in usual}


def encoder_input(source: str | Path, revision: str | None = None) -> EncoderInput:
    """Of another library's model."""
    folder = locate(source, weights=False, revision=revision)
    names = (Path(source).name, Path(str(read_config(folder).get("_name_or_path"))).name)
    is_e5 = any(map(_E5.fullmatch, names))
    prompts, default = _prompts(source, revision)
    if is_e5 and not any(prompts.values()):
        prompts, default = {"query": "query: ", "passage": "passage: "}, "query: "
    document = next(filter(None, map(prompts.get, ("document", "passage", "corpus"))), "")
    search = (prompts.get("query", ""), document)
    length = _trained_length(source, revision)
    return EncoderInput(max_length(folder), length, default, search if any(search) else None)


def _modules(source: str | Path, revision: str | None) -> list[tuple[str, str]]:
    """The class and the folder of each. A class from elsewhere keeps its whole name."""
    guess = "the mean of the tokens is used. If the model pools otherwise, set backbone.pooling."
    listed = optional_file(source, "modules.json", revision, otherwise=guess)
    modules = [one for one in read_json_list(listed) if isinstance(one, dict)] if listed else []
    own = re.compile(r"^sentence_transformers\..*\.")
    return [(own.sub("", str(one.get("type"))), str(one.get("path"))) for one in modules]


def _module_file(source: str | Path, folder: str, name: str, revision: str | None) -> Path | None:
    is_plain = re.fullmatch(r"\w[\w.-]{0,200}", folder)
    return optional_file(source, f"{folder}/{name}", revision) if is_plain else None


def _modes(source: str | Path, config: dict[str, Any], revision: str | None) -> str:
    if config.get("include_prompt") is False and any(_prompts(source, revision)[0].values()):
        raise _refusal(source, "leaves its prompt out of the pooling (include_prompt)")
    if not (named := config.get("pooling_mode")):
        return "+".join(mode for mode, key in POOLING_SWITCHES.items() if config.get(key)) or "mean"
    modes = list(map(str, named if isinstance(named, list) else [named]))
    for mode in [mode for mode in modes if mode not in _MODES]:
        raise _refusal(source, f"pools by {mode[:80]!r}")
    return "+".join(_MODES[mode] for mode in modes)


def _dense(
    source: str | Path, folder: str, revision: str | None, is_normalized: bool
) -> tuple[Projection, Path]:
    file, weights = (
        _module_file(source, folder, n, revision) for n in ("config.json", SAFETENSORS)
    )
    if file is None or weights is None:
        lacking = SAFETENSORS if file else "config.json"
        raise _refusal(source, f"has no {lacking} in {folder[:80]!r}, a Dense module's folder")
    config = read_json(file)
    function = str(config.get("activation_function", "torch.nn.Tanh"))
    name = function.rpartition(".")[2]
    if not function.startswith("torch.") or name not in _ACTIVATIONS:
        raise _refusal(source, f"has a Dense module with the activation {function[:80]}")
    if config.get("use_residual"):
        raise _refusal(source, "has a Dense module with a residual connection")
    if {config.get(f"module_{side}_name") or _VECTOR for side in ("input", "output")} != {_VECTOR}:
        raise _refusal(source, "has a Dense module on something other than the pooled vector")
    size = config.get("out_features", 0)
    return {"size": size, "activation": _ACTIVATIONS[name], "normalize": is_normalized}, weights


def _settings(
    source: str | Path, name: str, revision: str | None, otherwise: str
) -> dict[str, Any]:
    """One of the files that only a sentence-transformers model has."""
    file = _modules(source, revision) and optional_file(source, name, revision, otherwise=otherwise)
    return read_json(file) if isinstance(file, Path) else {}


def _prompts(source: str | Path, revision: str | None) -> tuple[dict[str, str], str]:
    """By name, and the default one."""
    guess = "no prompt is used. If the model has one, set reader.prefix."
    config = _settings(source, "config_sentence_transformers.json", revision, guess)
    given = config.get("prompts")
    pairs = given.items() if isinstance(given, dict) else ()
    prompts = {name: prompt for name, prompt in pairs if isinstance(prompt, str)}
    return prompts, prompts.get(str(config.get("default_prompt_name")), "")


def _trained_length(source: str | Path, revision: str | None) -> int | None:
    """Newer versions keep it as the tokenizer's limit."""
    if not _modules(source, revision):
        return None
    guess = "its max_seq_length is not known. To match it, set reader.max_length."
    length = _settings(source, "sentence_bert_config.json", revision, guess).get("max_seq_length")
    length = length or _settings(source, "tokenizer_config.json", revision, "").get(
        "model_max_length"
    )
    return length if isinstance(length, int) and length > 0 else None


def _refusal(source: str | Path, fault: str) -> PalmError:
    return PalmError(
        f"{source} {fault}, so palm cannot give the vectors that its makers meant. Choose another "
        "model, or use its encoder alone by setting the backbone's `pooling`, such as to mean."
    )

"""Finding a pretrained model, in a folder or on the Hugging Face hub, and reading its settings."""

import json
import logging
import re
from collections.abc import Mapping
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any

from palm.errors import PalmError

logger = logging.getLogger(__name__)

MANIFEST = "palm.json"
MANIFEST_VERSION = 1
OLD_CONFIGS = ("ernie_config.json", "bert_config.json")
CONFIGS = (MANIFEST, "config.json", "model_config.json", *OLD_CONFIGS)
SAFETENSORS = "model.safetensors"
SHARD_INDEX = "model.safetensors.index.json"
PDPARAMS = "model_state.pdparams"
PICKLE_ADVICE = (
    "palm does not open PyTorch's pytorch_model.bin, a pickle that can run code. Convert it where "
    "PyTorch is installed: load the model with transformers and call save_pretrained(FOLDER), "
    "which writes model.safetensors, and save its tokenizer to the same folder."
)

_VOCABULARIES = ("vocab.txt", "sentencepiece.bpe.model", "spiece.model", "tokenizer.model")
_HUB_ID = re.compile(r"(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}", re.ASCII)
_MAX_JSON_BYTES = 64 << 20


def locate(source: str | Path, *, weights: bool = True) -> Path:
    """The local folder of a model. Of a hub model, only the files that palm reads are fetched."""
    name = str(source)
    try:
        path = Path(name).expanduser()
        if name and path.is_dir():
            return _model_within(path)
        if path.is_file():
            raise PalmError(f"{name} is a file. Give the model's folder: {path.absolute().parent}")
    except (OSError, RuntimeError) as error:
        raise PalmError(f"The model {name[:200]!r} cannot be opened: {error}") from error
    if not _HUB_ID.fullmatch(name) or "--" in name or ".." in name:
        raise PalmError(
            f"There is no folder {name!r}, and that is not a hub id (owner/name).{_near(path)}"
        )
    return _fetch_weights(name) if weights else _fetch_settings(name)


def read_config(folder: Path) -> dict[str, Any]:
    """The model's settings, from whichever file its format keeps them in, with `model_type` set."""
    path = config_path(folder)
    config = read_json(path)
    if path.name == MANIFEST:
        return {**config, "model_type": "palm"}
    # PaddleNLP once nested the encoder's settings in those of the task model around it.
    inner = config.get("init_args")
    if isinstance(inner, list) and inner and isinstance(inner[0], dict):
        config = {**config, **inner[0], "init_class": config.get("init_class")}
    if not config.get("architectures") and config.get("init_class"):
        config["architectures"] = [config["init_class"]]
    if not config.get("model_type"):
        # Settings older than this key name a class, or are BERT's own.
        named = re.match(r"\W*(\w+?)(For[A-Z]|Model)", str(config.get("architectures")))
        config["model_type"] = named[1].lower().replace("xlmr", "xlm-r") if named else "bert"
    return config


def config_path(folder: Path) -> Path:
    for name in CONFIGS:
        if (folder / name).is_file():
            return folder / name
    holders = sorted(str(path.parent) for name in CONFIGS for path in folder.glob(f"*/{name}"))
    raise PalmError(
        f"{folder} is not a model's folder: it has none of {', '.join(CONFIGS)}."
        + (f" Did you mean {holders[0]}?" if holders else "")
    )


def read_labels(source: str | Path) -> list[str]:
    """The labels of a fine-tuned model's head, in the order of its outputs."""
    folder = locate(source, weights=False)
    config = read_config(folder)
    names = config.get("id2label")
    if not names and re.search("(Sequence|Token)Classification", str(config.get("architectures"))):
        # Labels that were never named are left out of the file.
        count = config.get("num_labels") or config.get("num_classes") or 2
        if isinstance(count, int) and 0 < count <= 1_000_000:
            return [f"LABEL_{index}" for index in range(count)]
    if not names:
        raise PalmError(
            f"{source} names no labels (id2label in {config_path(folder).name}). "
            "`init_from` needs a model that was fine-tuned with transformers or PaddleNLP."
        )
    if not isinstance(names, dict) or set(names) != {str(index) for index in range(len(names))}:
        raise PalmError(f"{config_path(folder)}: id2label must map 0, 1, 2, ... to labels.")
    return [str(names[str(index)]) for index in range(len(names))]


def max_length(source: str | Path) -> int | None:
    """The most tokens that the model takes at once, if it has a limit."""
    config = read_config(locate(source, weights=False))
    if config["model_type"] == "palm":
        kind, options = saved_backbone(config)
        if kind != "transformer":
            return None
        positions, offset = options.get("max_positions", 512), options.get("position_offset", 0)
    else:
        positions, offset = config.get("max_position_embeddings"), position_offset(config)
    return positions - offset if isinstance(positions, int) and isinstance(offset, int) else None


def position_offset(config: Mapping[str, Any]) -> int:
    """The position of the first token: RoBERTa counts on from its padding id."""
    if config["model_type"] not in ("roberta", "xlm-roberta"):
        return 0
    padding = config.get("pad_token_id")
    # PaddleNLP also files Chinese models under RoBERTa, which have BERT's tokens and positions.
    if not padding and ("init_class" in config or "cls_token_id" in config):
        return 0
    return (padding if isinstance(padding, int) else 1) + 1


def saved_backbone(manifest: Mapping[str, Any]) -> tuple[object, dict[str, Any]]:
    """The type and options of the backbone in a model that palm saved."""
    backbone = manifest.get("backbone")
    if not isinstance(backbone, dict) or not isinstance(backbone.get("options"), dict):
        return None, {}
    return backbone.get("type"), backbone["options"]


def shard_names(index: Path) -> list[str]:
    """The files that a safetensors index lists, all of which lie beside it."""
    files = read_json(index).get("weight_map")
    if not isinstance(files, dict) or not files:
        raise PalmError(f"{index} has no weight_map. Download or save the model again.")
    for name in files.values():
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]{0,200}", name):
            raise PalmError(f"{index} names {name!r}, which is not a file beside it.")
    return sorted(set(files.values()))


def read_json(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > _MAX_JSON_BYTES:
            raise ValueError(f"it is over {_MAX_JSON_BYTES >> 20} MB")
        content = json.loads(path.read_bytes())
        if not isinstance(content, dict):
            raise ValueError("it is not a JSON object")
    except (OSError, ValueError, RecursionError) as error:
        raise PalmError(f"{path} cannot be read: {error}. Mend it or copy it again.") from error
    return content


def _model_within(folder: Path) -> Path:
    """A run folder stands for its model, and PaddlePALM's `params` for the folder around it."""
    if any((folder / name).is_file() for name in CONFIGS):
        return folder
    if (folder / "model" / MANIFEST).is_file():
        return folder / "model"
    if folder.name == "params" and any((folder.parent / name).is_file() for name in OLD_CONFIGS):
        return folder.parent
    return folder


def _near(path: Path) -> str:
    try:
        folders = [entry.name for entry in path.parent.iterdir() if entry.is_dir()]
    except (OSError, ValueError):
        return ""
    near = get_close_matches(path.name, folders, n=1, cutoff=0.75)
    return f" Did you mean the folder {str(path.parent / near[0])!r}?" if near else ""


@cache
def _fetch_settings(name: str) -> Path:
    # Imported here: a job on local folders never pays for the hub's client.
    from palm.hub.client import Repository

    near = _near(Path(name))
    repository = Repository(name, hint=near)
    config = repository.fetch("config.json")
    if config is None:
        raise repository.lacks("config.json")
    if near:
        logger.warning("There is no folder %r, so the hub's model is used.%s", name, near)
    repository.fetch("tokenizer_config.json")
    if not repository.fetch("tokenizer.json"):
        repository.fetch("special_tokens_map.json")
        repository.fetch("added_tokens.json")
        if not repository.first(_VOCABULARIES) and repository.fetch("vocab.json"):
            repository.fetch("merges.txt")
    return config.parent


@cache
def _fetch_weights(name: str) -> Path:
    from palm.hub.client import Repository

    folder = _fetch_settings(name)
    repository = Repository(name, revision=folder.name)
    found = repository.first((SAFETENSORS, SHARD_INDEX, PDPARAMS))
    if found is None:
        raise repository.lacks(f"{SAFETENSORS} or {PDPARAMS}", PICKLE_ADVICE)
    for shard in shard_names(found) if found.name == SHARD_INDEX else ():
        if not repository.fetch(shard):
            raise repository.lacks(shard)
    return folder

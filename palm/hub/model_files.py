"""The files of a pretrained model's folder: their names, and reading those that are JSON."""

import json
import re
from pathlib import Path
from typing import Any

from palm.errors import PalmError

MANIFEST = "palm.json"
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
_MAX_JSON_BYTES = 64 << 20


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
    return dict(_read(path, dict, "object"))


def read_json_list(path: Path) -> list[Any]:
    return list(_read(path, list, "list"))


def _read(path: Path, kind: type, noun: str) -> Any:
    try:
        if path.stat().st_size > _MAX_JSON_BYTES:
            raise ValueError(f"it is over {_MAX_JSON_BYTES >> 20} MB")
        content = json.loads(path.read_bytes())
        if not isinstance(content, kind):
            raise ValueError(f"it is not a JSON {noun}")
    except (OSError, ValueError, RecursionError) as error:
        raise PalmError(f"{path} cannot be read: {error}. Fix it or copy it again.") from error
    return content

"""Reading the JSON files of a model's folder."""

import json
import re
from pathlib import Path
from typing import Any

from palm.errors import PalmError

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
        raise PalmError(f"{path} cannot be read: {error}. Mend it or copy it again.") from error
    return content

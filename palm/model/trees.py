"""Nested values with arrays in them, stored as one safetensors file and no pickle."""

import errno
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from palm.errors import PalmError
from palm.folders import damaged
from palm.runtime import Tensor

Tree = dict[str, Any]
_TREE, _ARRAY, _TUPLE, _PAIRS = "tree", "$array", "$tuple", "$pairs"


def write_tree(path: Path, tree: Mapping[str, Any]) -> None:
    """Arrays and tensors are stored under their dotted paths, the rest as JSON in the header."""
    arrays: dict[str, np.ndarray] = {}

    def split(node: Any, at: str) -> Any:
        if isinstance(node, Tensor | np.ndarray):
            # Two paths can read alike when a key has a dot in it.
            key = f"{at}#{len(arrays)}" if at in arrays else at
            arrays[key] = np.asarray(_to_numpy(node), order="C")
            return {_ARRAY: key}
        if isinstance(node, Mapping):
            items = [(key, split(node[key], f"{at}.{key}" if at else str(key))) for key in node]
            plain = all(isinstance(key, str) and not key.startswith("$") for key in node)
            return dict(items) if plain else {_PAIRS: [[split(k, at), v] for k, v in items]}
        if isinstance(node, list | tuple):
            values = [split(value, f"{at}.{index}") for index, value in enumerate(node)]
            return {_TUPLE: values} if isinstance(node, tuple) else values
        if node is None or isinstance(node, np.generic | str | int | float):
            return node.item() if isinstance(node, np.generic) else node
        raise PalmError(
            f"{at} is a {type(node).__name__}, which cannot be saved. State is made of numbers, "
            "strings, lists, tuples, mappings, arrays and tensors."
        )

    header = {_TREE: json.dumps(split(tree, ""))}
    try:
        save_file(arrays, path, metadata=header)
    except SafetensorError as error:
        raise OSError(errno.EIO, str(error)) from error
    # The library writes through a private temporary file, whose mode would hide it from others.
    path.chmod(path.parent.stat().st_mode & 0o666)


def read_tree(path: Path) -> Tree:
    """What `write_tree` wrote. Tensors come back as NumPy arrays."""

    def join(node: dict[str, Any]) -> Any:
        if _ARRAY in node:
            return file.get_tensor(node[_ARRAY])
        if _TUPLE in node:
            return tuple(node[_TUPLE])
        return dict(node[_PAIRS]) if _PAIRS in node else node

    try:
        with safe_open(path, "numpy") as file:
            return json.loads(file.metadata()[_TREE], object_hook=join)
    except (SafetensorError, OSError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise damaged(path, f"it cannot be read ({error})") from error


def _to_numpy(value: Any) -> np.ndarray:
    if not isinstance(value, Tensor):
        return value
    if "bfloat16" in str(value.dtype).lower():
        return value.astype("float32").numpy()
    # A view where one can be had: a copy of every tensor would double a run's peak memory.
    viewable = value.place.is_cpu_place() and value.ndim and value.size and value.is_contiguous()
    return np.from_dlpack(value.detach()) if viewable else value.numpy()

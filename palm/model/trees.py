"""Nested values with arrays in them, as safetensors with JSON in the header and no pickle."""

import errno
import json
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load, save, save_file

from palm.backbones.formats.stored import StoredArray
from palm.backbones.formats.weights import list_safetensors
from palm.errors import PalmError
from palm.files.checksums import damaged
from palm.runtime import Tensor, paddle

Tree = dict[str, Any]
EXTRA = "extra_state"
"""The last part of the path under which a layer's extra state stands among its weights."""

_TREE, _ARRAY, _TENSOR, _TUPLE, _PAIRS = "tree", "$array", "$tensor", "$tuple", "$pairs"
_LENGTH_BYTES = 8


def write_tree(path: Path, tree: Mapping[str, Any]) -> None:
    """Arrays and tensors are stored under their dotted paths, the rest as JSON in the header."""
    text, arrays = _split(tree, weights=[key for key in tree if not key.endswith(EXTRA)])
    try:
        save_file(arrays, path, metadata={_TREE: text})
    except SafetensorError as error:
        raise OSError(errno.EIO, str(error).rpartition("I/O error: ")[2]) from error
    # The library writes through a private temporary file, whose mode would hide it from others.
    path.chmod(path.parent.stat().st_mode & 0o666)


def read_tree(path: Path, *, lazily: bool = False) -> Tree:
    """What `write_tree` wrote. Weights, the tensors at its top, come back as NumPy arrays.

    Read `lazily`, those in float32 stay in the file until `assign` or NumPy asks for them.
    """
    listed = list_safetensors(path) if lazily else {}
    try:
        with safe_open(path, "numpy") as file:
            text = file.metadata()[_TREE]
            unread = {
                name: listed[name]
                for name in listed.keys() & json.loads(text).keys()
                if listed[name].dtype == "float32" and not name.endswith(EXTRA)
            }
            return _join(text, lambda name: unread.get(name) or file.get_tensor(name))
    except (SafetensorError, OSError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise damaged(path, f"it cannot be read ({error})") from error


def pack(value: Any) -> bytes:
    """A value as a message for another process."""
    text, arrays = _split(value)
    header = len(text).to_bytes(_LENGTH_BYTES, "little") + text.encode("ascii")
    return header + save(arrays) if arrays else header


def unpack(message: bytes) -> Any:
    end = _LENGTH_BYTES + int.from_bytes(message[:_LENGTH_BYTES], "little")
    arrays = load(message[end:]) if len(message) > end else {}
    return _join(message[_LENGTH_BYTES:end].decode("ascii"), arrays.__getitem__)


def _split(value: Any, weights: Collection[str] = ()) -> tuple[str, dict[str, np.ndarray]]:
    arrays: dict[str, np.ndarray] = {}

    def split(node: Any, at: str) -> Any:
        node = node.read() if isinstance(node, StoredArray) else node
        if isinstance(node, paddle.Tensor) or (
            isinstance(node, np.ndarray) and node.dtype.kind in "biuf"
        ):
            # Two paths can read alike when a key has a dot in it.
            key = f"{at}#{len(arrays)}" if at in arrays else at
            arrays[key] = np.asarray(to_numpy(node), order="C")
            if isinstance(node, paddle.Tensor) and at not in weights:
                return {_TENSOR: key, "dtype": _dtype_of(node)}
            return {_ARRAY: key}
        if isinstance(node, Mapping):
            items = [(key, split(node[key], f"{at}.{key}" if at else str(key))) for key in node]
            plain = all(isinstance(key, str) and not key.startswith("$") for key in node)
            return dict(items) if plain else {_PAIRS: [[split(k, at), v] for k, v in items]}
        if isinstance(node, list | tuple):
            values = [split(item, f"{at}.{index}") for index, item in enumerate(node)]
            return {_TUPLE: values} if isinstance(node, tuple) else values
        node = node.item() if isinstance(node, np.generic) else node
        if node is None or isinstance(node, str | int | float):
            return node
        raise PalmError(
            f"{at} is a {type(node).__name__}, which cannot be saved. State is made of numbers, "
            "strings, lists, tuples, mappings, tensors and arrays of numbers."
        )

    return json.dumps(split(value, "")), arrays


def _join(text: str, array: Callable[[str], Any]) -> Any:
    def join(node: dict[str, Any]) -> Any:
        if _ARRAY in node:
            return array(node[_ARRAY])
        if _TENSOR in node:
            return paddle.to_tensor(array(node[_TENSOR]), dtype=node["dtype"])
        if _TUPLE in node:
            return tuple(node[_TUPLE])
        return dict(node[_PAIRS]) if _PAIRS in node else node

    return json.loads(text, object_hook=join)


def _dtype_of(tensor: Tensor) -> str:
    return str(tensor.dtype).rpartition(".")[2].lower()


def to_numpy(value: Any) -> np.ndarray:
    if not isinstance(value, paddle.Tensor):
        return value
    if _dtype_of(value) == "bfloat16":
        return value.astype("float32").numpy()
    # A view where one can be had: a copy of every tensor would double a run's peak memory.
    viewable = value.place.is_cpu_place() and value.ndim and value.size and value.is_contiguous()
    return np.from_dlpack(value.detach()) if viewable else value.numpy()

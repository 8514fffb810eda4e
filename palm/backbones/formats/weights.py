"""Opening a model folder's weights, whichever format they are in."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from palm import hub
from palm.backbones.formats.fluid import holds_fluid, read_fluid
from palm.backbones.formats.pdparams import read_pdparams
from palm.backbones.formats.stored import BFLOAT16, StoredArray, StoredArrays, version_of
from palm.errors import PalmError
from palm.files.checksums import damaged

_DTYPES = {
    "F64": "float64",
    "F32": "float32",
    "F16": "float16",
    "BF16": BFLOAT16,
    "I64": "int64",
    "I32": "int32",
    "BOOL": "bool",
}


def read_weights(folder: str | Path) -> Mapping[str, np.ndarray]:
    """Every array of the folder, under its stored name; floating types become float32."""
    path = find_weights(Path(folder))
    if path.is_dir():
        return read_fluid(path)
    if path.suffix == ".pdparams":
        return read_pdparams(path)
    if path.name != hub.SHARD_INDEX:
        return StoredArrays(_trainable(path))
    arrays: dict[str, StoredArray] = {}
    for name in hub.shard_names(path):
        shard = _trainable(path.parent / name)
        if twice := arrays.keys() & shard.keys():
            raise damaged(path, f"{min(twice)!r} is in two of its shards")
        arrays |= shard
    return StoredArrays(arrays)


def find_weights(folder: Path) -> Path:
    """The file that holds or lists the weights; for PaddlePALM's, their folder."""
    for name in (hub.SAFETENSORS, hub.SHARD_INDEX, hub.PDPARAMS):
        if (folder / name).is_file():
            return folder / name
    others = sorted([*folder.glob("*.safetensors"), *folder.glob("*.pdparams")])
    if len(others) == 1:
        return others[0]
    if others:
        raise PalmError(
            f"{folder} holds several files of weights ({', '.join(p.name for p in others[:5])}). "
            f"Name the one to use {hub.SAFETENSORS} or {hub.PDPARAMS}; "
            f"shards need their {hub.SHARD_INDEX}."
        )
    if (folder / "params").is_dir():
        return folder / "params"
    if holds_fluid(folder):
        return folder
    if any(folder.glob("pytorch_model*.bin")):
        raise PalmError(f"{folder} has no {hub.SAFETENSORS}. {hub.PICKLE_ADVICE}")
    raise PalmError(
        f"{folder} holds no weights: palm reads {hub.SAFETENSORS} (or its shards), "
        f"{hub.PDPARAMS} and PaddlePALM's params folder."
    )


def _trainable(path: Path) -> dict[str, StoredArray]:
    arrays = list_safetensors(path)
    for name, array in arrays.items():
        if array.dtype not in _DTYPES.values():
            raise PalmError(
                f"{path}: {name!r} has the type {array.dtype}. palm cannot train quantised "
                "weights: use the model's float32, float16 or bfloat16 version."
            )
    return arrays


def list_safetensors(path: Path) -> dict[str, StoredArray]:
    """A type that cannot be read keeps the name that the file gives it."""
    try:
        with path.open("rb") as file:
            start = file.read(8)
            if start == b"version ":
                raise PalmError(f"{path} is a Git LFS pointer, not weights. Run `git lfs pull`.")
            # The library checks the header. It cannot give bfloat16, and its mapped pages would
            # double the peak memory, so the values are read from the offsets that it has checked.
            safe_open(path, framework="numpy")
            header = json.loads(file.read(int.from_bytes(start, "little")))
            values, version = file.tell(), version_of(file)
    except (OSError, SafetensorError, ValueError) as error:
        raise damaged(path, f"it cannot be read as safetensors ({error})") from error
    header.pop("__metadata__", None)
    arrays = {}
    for name, entry in header.items():
        offset, dtype = entry["data_offsets"][0], _DTYPES.get(entry["dtype"], entry["dtype"])
        arrays[name] = StoredArray(path, values + offset, dtype, tuple(entry["shape"]), version)
    return arrays

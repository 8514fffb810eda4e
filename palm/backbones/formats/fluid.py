"""The weights that PaddlePALM saved on Paddle 1: a file for each variable, or a tar of those."""

import math
import os
import struct
import tarfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np

from palm.backbones.formats.stored import StoredArray, StoredArrays
from palm.errors import PalmError
from palm.files.checksums import damaged

PREFIX = "__paddlepalm_"
PACKED = "__palmmodel__"
MAX_VARIABLES = 100_000

_DTYPES = {2: "int32", 3: "int64", 4: "float16", 5: "float32", 6: "float64"}
_NOT_VARIABLES = ("__model__", "__conf__", "__palminfo__")
_COMPANIONS = (".json", ".txt", ".md", ".yaml", ".yml", ".model", ".log")
_MAX_RANK = 9
_MAX_DESCRIPTION_BYTES = 128


def read_fluid(path: str | Path) -> Mapping[str, np.ndarray]:
    """Every variable of a checkpoint, inference model, `params` folder or packed file.

    Names lose the `__paddlepalm_` prefix, and subfolders are joined to them with "/". Adam's and
    the average's state are included. Every header is checked now; values are read on look-up.
    """
    path = Path(path)
    if not holds_fluid(path) and (path / "params").is_dir():
        path /= "params"
    if (path / PACKED).is_file():
        path /= PACKED
    if not path.exists():
        raise PalmError(f"There is no folder {path}. Give the folder of PaddlePALM's weights.")
    arrays: dict[str, StoredArray] = {}
    try:
        for stored_name, array in _in_folder(path) if path.is_dir() else _in_tar(path):
            name = stored_name.removeprefix(PREFIX)
            if name in arrays:
                raise damaged(path, f"it holds {name!r} twice")
            if len(arrays) == MAX_VARIABLES:
                raise PalmError(f"{path} holds over {MAX_VARIABLES:,} variables, and is refused.")
            arrays[name] = array
    except OSError as error:
        raise PalmError(f"{path} cannot be read: {error}") from error
    if not arrays:
        raise PalmError(
            f"{path} holds no weights of PaddlePALM. Give a checkpoint (ckpt.stepN), an "
            "infer_model folder, or a pretrained model's params folder."
        )
    return StoredArrays(arrays)


def holds_fluid(folder: Path) -> bool:
    """Whether an encoder's variables lie directly in this folder."""
    names = (PACKED, "word_embedding", f"{PREFIX}word_embedding")
    return any((folder / name).is_file() for name in names)


def _in_folder(folder: Path) -> Iterator[tuple[str, StoredArray]]:
    for parent, subfolders, files in os.walk(folder):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        for name in sorted(files):
            if name.startswith(".") or name in _NOT_VARIABLES or name.endswith(_COMPANIONS):
                continue
            path = Path(parent, name)
            try:
                if not path.is_file():
                    raise ValueError("it is not a regular file")
                with path.open("rb") as file:
                    array = _describe(file, path, 0, path.stat().st_size)
            except ValueError as error:
                raise damaged(path, f"it is not a whole Paddle 1 variable: {error}") from error
            yield path.relative_to(folder).as_posix(), array


def _in_tar(path: Path) -> Iterator[tuple[str, StoredArray]]:
    """Nothing is unpacked: a member's name is only a key, and its size must fit the file.

    `tarfile` reads each header alone. Left to walk the file, it would stop silently at a cut or a
    bad header, and would read an extended header of any size that the file claims.
    """
    length = path.stat().st_size
    with path.open("rb") as file:
        position = 0
        while True:
            file.seek(position)
            block = file.read(tarfile.BLOCKSIZE)
            if block == bytes(tarfile.BLOCKSIZE):
                return
            try:
                member = tarfile.TarInfo.frombuf(block, "utf-8", "replace")
            except (tarfile.HeaderError, ValueError) as error:
                why = f"it is cut, or is not an uncompressed tar ({error} at byte {position})"
                raise damaged(path, why) from error
            start = position + tarfile.BLOCKSIZE
            name = member.name.removeprefix("./")
            if not 0 <= member.size <= length - start:
                raise damaged(path, f"{name!r} is said to have {member.size} bytes, past its end")
            position = start + member.size + -member.size % tarfile.BLOCKSIZE
            # Extended headers hold only times here: no variable's name is long enough to need one.
            if member.isdir() or member.type in (tarfile.XHDTYPE, tarfile.XGLTYPE):
                continue
            try:
                if member.type not in (tarfile.REGTYPE, tarfile.AREGTYPE):
                    raise ValueError("it is not a regular file")
                if name.startswith("/") or ".." in name.replace("\\", "/").split("/"):
                    raise ValueError("its name leads out of the folder")
                array = _describe(file, path, start, member.size)
            except ValueError as error:
                why = f"{name!r} is not a whole Paddle 1 variable: {error}"
                raise damaged(path, why) from error
            yield name, array


def _describe(file: BinaryIO, path: Path, start: int, size: int) -> StoredArray:
    """Check the header at `start` against the `size` bytes that the variable has."""
    file.seek(start)
    header = file.read(min(size, 20))
    if len(header) < 20:
        raise ValueError("it ends inside its header")
    version, levels, tensor_version, length = struct.unpack("<IQIi", header)
    if version or levels or tensor_version or not 0 < length <= _MAX_DESCRIPTION_BYTES:
        raise ValueError("its header is of another format")
    if 20 + length > size:
        raise ValueError("it ends inside its header")
    dtype, shape = _parse_description(file.read(length))
    needed, present = math.prod(shape) * np.dtype(dtype).itemsize, size - 20 - length
    if needed != present:
        raise ValueError(f"{dtype} {list(shape)} takes {needed} bytes, but it has {present}")
    return StoredArray(path, start + 20 + length, dtype, shape)


def _parse_description(message: bytes) -> tuple[str, tuple[int, ...]]:
    """A protobuf message of varints alone: 0x08 and the type, then 0x10 before each dimension."""
    numbers, value, shift = [], 0, 0
    for byte in message:
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            numbers.append(value)
            value = shift = 0
    tags, values = numbers[::2], numbers[1::2]
    if shift or tags != [0x08] + [0x10] * (len(values) - 1) or len(tags) != len(values):
        raise ValueError("its header is of another format")
    code, *shape = values
    if code not in _DTYPES:
        raise ValueError(f"its type, number {code}, is not one that weights have")
    if len(shape) > _MAX_RANK or 0 in shape:
        raise ValueError(f"it claims the shape {shape}")
    return _DTYPES[code], tuple(shape)

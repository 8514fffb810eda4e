"""Arrays that stay in their files until asked for, so that loading holds no second copy."""

import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from palm.errors import PalmError
from palm.files.checksums import damaged

BFLOAT16 = "bfloat16"
_ALIGNMENT = 64
_BLOCK_VALUES = 1 << 20


@dataclass(frozen=True)
class StoredArray:
    """Row-major, little-endian values at some offset of a file."""

    path: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]
    version: tuple[int, int] | None = None
    """The `version_of` the file, so that no values are taken from one that has replaced it."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.read(), dtype)

    def read(self, into: np.ndarray | None = None) -> np.ndarray:
        """The values; those of any floating type as float32. `into` must be contiguous."""
        stored = np.dtype("uint16" if self.dtype == BFLOAT16 else self.dtype).newbyteorder("<")
        dtype = "float32" if "float" in self.dtype else self.dtype
        array = aligned_empty(self.shape, dtype) if into is None else into
        values = array.reshape(-1)
        try:
            with self.path.open("rb") as file:
                if self.version not in (None, version_of(file)):
                    raise PalmError(f"{self.path} was replaced while it was read. Try again.")
                file.seek(self.offset)
                for start in range(0, values.size, _BLOCK_VALUES):
                    part = values[start : start + _BLOCK_VALUES]
                    block = np.frombuffer(file.read(part.size * stored.itemsize), stored, part.size)
                    part[:] = from_bfloat16(block) if self.dtype == BFLOAT16 else block
        except (OSError, ValueError) as error:
            raise damaged(self.path, f"it cannot be read to its end ({error})") from error
        return array


def version_of(file: BinaryIO) -> tuple[int, int]:
    status = os.fstat(file.fileno())
    return status.st_ino, status.st_mtime_ns


class StoredArrays(Mapping[str, np.ndarray]):
    """Each look-up reads a fresh array."""

    def __init__(self, arrays: Mapping[str, StoredArray]) -> None:
        self._arrays = arrays

    def __getitem__(self, name: str) -> np.ndarray:
        return self._arrays[name].read()

    def __contains__(self, name: object) -> bool:
        return name in self._arrays

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def shape(self, name: str) -> tuple[int, ...]:
        return self._arrays[name].shape


def shape_of(weights: Mapping[str, np.ndarray], name: str) -> tuple[int, ...]:
    """An array's shape, without reading it."""
    return weights.shape(name) if isinstance(weights, StoredArrays) else weights[name].shape


def from_bfloat16(bits: np.ndarray) -> np.ndarray:
    return (bits.astype(np.uint32) << 16).view(np.float32)


def aligned_empty(shape: tuple[int, ...], dtype: str = "float32") -> np.ndarray:
    """An array aligned as Paddle's own are: MKL's last digits depend on the alignment."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


def as_parameter(array: np.ndarray) -> np.ndarray:
    """The array itself if a parameter can live in its memory, else a copy in which one can."""
    if array.dtype == np.float32 and array.flags.carray and not array.ctypes.data % _ALIGNMENT:
        return array
    copy = aligned_empty(array.shape)
    copy[...] = array
    return copy

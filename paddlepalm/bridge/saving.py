"""Writing weights as PaddlePALM did, a file for each variable, with a manifest beside them."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from paddlepalm.bridge.network import Network
from paddlepalm.bridge.scope import Scope, Weight
from palm.files.checksums import inside, write_with_checksums
from palm.files.folders import writing_folder
from palm.runtime import Tensor

MANIFEST = "paddlepalm.json"
FORMAT_VERSION = 1
MOMENTS = {"mean": "_moment1_0", "variance": "_moment2_0"}
AVERAGE = "_ema_0"

_TYPE_CODES = {"int32": 2, "int64": 3, "float16": 4, "float32": 5, "float64": 6}

Variables = Iterable[tuple[str, np.ndarray]]


def save_checkpoint(folder: Path, scope: Scope, networks: Sequence[Network]) -> None:
    """All that resuming needs."""
    history = scope.history

    def variables() -> Iterator[tuple[str, np.ndarray]]:
        for weight, names in _named(networks):
            yield from _parts(weight.tensor, names)
            if weight.path in history.means:
                yield from _parts(history.means[weight.path], names, AVERAGE)
            if names == weight.names:
                for slot, moment in history.slots.get(weight.path, {}).items():
                    yield from _parts(moment, names, MOMENTS[slot])

    def by_name(counts: dict[str, int]) -> dict[str, int]:
        return {w.name: counts[w.path] for w in scope.weights.values() if w.path in counts}

    counts = {"updates": by_name(history.counts), "averaged": by_name(history.averaged)}
    _save(folder, variables(), kind="checkpoint", step=scope.step, **counts)


def save_for_prediction(folder: Path, scope: Scope, networks: Sequence[Network]) -> None:
    """The weights that prediction uses: the averages, if there are any."""
    variables = (
        part
        for weight, names in _named(networks)
        for part in _parts(scope.for_prediction(weight), names)
    )
    _save(folder, variables, kind="prediction", step=scope.step)


def write_variables(folder: Path, variables: Variables, **notes: Any) -> None:
    folder.mkdir(exist_ok=True)
    for name, array in variables:
        description = bytes([0x08, _TYPE_CODES[array.dtype.name]])
        description += b"".join(b"\x10" + _varint(size) for size in array.shape)
        with inside(folder, name.replace(":", "%3A")).open("wb") as file:
            file.write(struct.pack("<IQIi", 0, 0, 0, len(description)) + description)
            file.write(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)
    write_with_checksums(folder, MANIFEST, {"format_version": FORMAT_VERSION, **notes})


def _save(folder: Path, variables: Variables, **notes: Any) -> None:
    with writing_folder(folder) as draft:
        write_variables(draft, variables, **notes)


def _named(networks: Sequence[Network]) -> Iterable[tuple[Weight, tuple[str, ...]]]:
    """A shared head is stored under each of its tasks, so that any of them loads by itself."""
    named = {}
    for network in networks:
        for weight in network.weights:
            named[weight.names] = weight
            named[network.own_names(weight)] = weight
    return [(weight, names) for names, weight in named.items()]


def _parts(tensor: Tensor, names: tuple[str, ...], ending: str = "") -> Variables:
    array = tensor.numpy()
    parts = np.split(array, len(names), axis=-1) if len(names) > 1 else [array]
    return [(name + ending, part) for name, part in zip(names, parts, strict=True)]


def _varint(number: int) -> bytes:
    groups = [number >> shift & 0x7F for shift in range(0, number.bit_length() or 1, 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])

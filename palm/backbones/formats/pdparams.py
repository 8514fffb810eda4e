"""Paddle's `.pdparams` files: pickles, read here without running anything that they name."""

import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np

from palm.backbones.formats.stored import from_bfloat16
from palm.errors import PalmError
from palm.files.checksums import damaged

_NUMBER_TYPES = ("f2", "f4", "f8", "i4", "i8", "u2", "b1")


def read_pdparams(path: Path) -> dict[str, np.ndarray]:
    """The arrays of a saved state dict; floating types become float32."""
    try:
        with path.open("rb") as file:
            # Python 2 wrote an array's bytes as a string, which only Latin-1 gives back whole.
            state = _Unpickler(file, encoding="latin1").load()
        entries = state.items() if isinstance(state, dict) else ()
        arrays = {name: array for name, value in entries if (array := _array(value)) is not None}
    except _ForbiddenError as error:
        raise PalmError(
            f"{path} is refused: it asks to run {error}, and palm reads only arrays and "
            "containers from a pickle. Save it with paddle.save(model.state_dict(), ...)."
        ) from None
    except Exception as error:  # A broken pickle can raise any error at all.
        why = f"it cannot be read as Paddle's weights ({type(error).__name__})"
        raise damaged(path, why) from error
    if not arrays or not all(isinstance(name, str) for name in arrays):
        raise PalmError(
            f"{path} holds no named arrays. Save it with paddle.save(model.state_dict(), ...)."
        )
    return arrays


class _ForbiddenError(Exception):
    pass


class _Record:
    """Stands in for NumPy's array and dtype, which trust their state and can hold objects."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments
        self.state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Array(_Record):
    pass


def _from_buffer(data: Any, dtype: Any, shape: Any, order: Any) -> _Array:
    array = _Array()
    array.state = (1, shape, dtype, order == "F", data)
    return array


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # Lambdas are made afresh, as a pickle can set attributes on whatever it is given.
        match module.replace("._core.", ".core."), name:
            case ("numpy.core.multiarray", "_reconstruct") | ("numpy", "ndarray"):
                return lambda *_: _Array()
            case "numpy.core.numeric", "_frombuffer":
                return lambda *arguments: _from_buffer(*arguments)
            case "numpy", "dtype":
                return lambda *arguments: _Record(*arguments)
            case "_codecs", "encode":
                return lambda text, _: text.encode("latin1")
            case "collections", "OrderedDict":
                return OrderedDict
            case "builtins" | "__builtin__", "tuple":
                return lambda items=(): tuple(items)
        raise _ForbiddenError(repr(f"{module}.{name}"[:200]))


def _array(value: Any) -> np.ndarray | None:
    if isinstance(value, tuple) and len(value) == 2:  # How Paddle saves a tensor with its name.
        value = value[1]
    if not isinstance(value, _Array):
        return None
    _, shape, dtype, by_columns, data = value.state
    code, byte_order = dtype.arguments[0], dtype.state[1]
    if code not in _NUMBER_TYPES:
        raise _ForbiddenError(f"NumPy on values of type {str(code)[:20]!r}")
    data = data.encode("latin1") if isinstance(data, str) else data
    array = np.frombuffer(data, (">" if byte_order == ">" else "<") + code)
    array = array.reshape(shape, order="F" if by_columns else "C")
    if code == "u2":  # NumPy has no bfloat16, so Paddle saves its bits.
        return from_bfloat16(array)
    return array.astype(np.float32, copy=False) if code.startswith("f") else array

"""The old declarations of arrays, `name: [shape, dtype]`, and checks against them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from palm.attrs import Attr
from palm.errors import PalmError

Declared = dict[str, Any]
Arrays = dict[str, np.ndarray]


def integers(rank: int) -> list[Any]:
    return [[-1] * rank, "int64"]


def floats(*shape: int) -> list[Any]:
    return [list(shape), "float32"]


def text_inputs(*endings: str) -> Declared:
    """The five inputs of an encoder, once for each ending of their names."""
    common = {name: integers(2) for name in ("token_ids", "position_ids", "segment_ids")}
    common |= {"input_mask": floats(-1, -1, 1), "task_ids": integers(2)}
    return {name + ending: attr for ending in endings or [""] for name, attr in common.items()}


def to_attrs(declared: Mapping[str, Any] | None, owner: object) -> dict[str, Attr]:
    try:
        return {
            name: Attr(tuple(-1 if axis is None else axis for axis in shape), np.dtype(dtype).name)
            for name, (shape, dtype) in (declared or {}).items()
        }
    except (AttributeError, TypeError, ValueError) as error:
        raise PalmError(
            f"{type(owner).__name__} declares {declared!r}. A declaration is a property that maps "
            "each name to [shape, dtype], such as {'label_ids': [[-1], 'int64']}."
        ) from error


def to_array(value: Any, attr: Attr, what: str) -> np.ndarray:
    """Lists take the declared type, unless they would lose their fractions. Arrays keep theirs."""
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise PalmError(f"{what} has rows of different lengths. Pad them.") from error
    if not isinstance(value, np.ndarray) and np.can_cast(array.dtype, attr.dtype, "same_kind"):
        return array.astype(attr.dtype)
    return array


def conform(value: Any, attr: Attr, what: str) -> np.ndarray:
    array = to_array(value, attr, what)
    found = Attr(array.shape, array.dtype.name)
    if not found.fits(attr):
        raise PalmError(f"{what} is {found}, but is declared as {attr}.")
    return array

"""Taking a layer's state and putting it back, strictly.

The state is parameters, persistent buffers and what `get_extra_state` gives. Any sublayer may also
define the hooks `before_save`, `after_save`, `before_load` and `after_load`.
"""

import copy
import ctypes
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from palm.backbones.formats.stored import StoredArray
from palm.errors import PalmError
from palm.model.trees import EXTRA, Tree
from palm.runtime import Tensor, nn, paddle


def named_tensors(layer: nn.Layer) -> dict[str, Tensor]:
    """Parameters and persistent buffers by path. A tensor with two paths has its first."""
    found: dict[int, tuple[str, Tensor]] = {}
    for path, sublayer in _sublayers(layer):
        transient = sublayer._non_persistable_buffer_names_set
        for name, tensor in [*sublayer._parameters.items(), *sublayer._buffers.items()]:
            if tensor is not None and name not in transient:
                found.setdefault(id(tensor), (path + name, tensor))
    return dict(found.values())


@contextmanager
def taking_state(layer: nn.Layer) -> Iterator[Tree]:
    """The layer's live tensors and extra state by path, between its hooks around saving."""
    _call_hooks(layer, "before_save")
    try:
        extra = {path: holder.get_extra_state() for path, holder in _holders(layer).items()}
        yield {**named_tensors(layer), **extra}
    finally:
        _call_hooks(layer, "after_save")


def load_state(
    layer: nn.Layer, state: Mapping[str, Any], origin: object, *, whole: bool = True
) -> None:
    """Load all of `state` or none of it. Unless `whole` is off, it must cover the layer."""
    _call_hooks(layer, "before_load")
    tensors, holders = named_tensors(layer), _holders(layer)
    problems = {
        "missing": [name for name in [*tensors, *holders] if whole and name not in state],
        "unexpected": [name for name in state if name not in tensors and name not in holders],
        "misshapen": [
            f"{name} is {_shape_of(state[name])}, not {_shape_of(tensor)}"
            for name, tensor in tensors.items()
            if name in state and _shape_of(state[name]) != _shape_of(tensor)
        ],
    }
    if listed := [f"  {kind}: {', '.join(names)}" for kind, names in problems.items() if names]:
        raise PalmError("\n".join([f"The weights of {origin} do not fit the model:", *listed]))
    for name in [name for name in tensors if name in state]:
        assign(tensors[name], state[name])
    for name in [name for name in holders if name in state]:
        holders[name].set_extra_state(state[name])
    _call_hooks(layer, "after_load")


@contextmanager
def leaving_no_trace(layer: nn.Layer, *others: Any) -> Iterator[None]:
    """Undo what a training pass does to buffers and extra state, such as running statistics."""
    stateful = [part for part in (*layer.sublayers(), *others) if hasattr(part, "set_extra_state")]
    states = [copy.deepcopy(part.get_extra_state()) for part in stateful]
    buffers = {
        name: buffer.clone() for name, buffer in layer.named_buffers() if buffer._is_initialized()
    }
    yield
    for name, buffer in layer.named_buffers():
        if name in buffers:
            paddle.assign(buffers[name], buffer)
    for part, state in zip(stateful, states, strict=True):
        part.set_extra_state(state)


def assign(tensor: Tensor, value: Any) -> None:
    """Overwrite a tensor in place, so that programs and optimizers that hold it see the change."""
    if isinstance(value, StoredArray):
        fits = tensor.dtype == paddle.float32 and tuple(tensor.shape) == value.shape
        if fits and tensor.place.is_cpu_place() and tensor.is_contiguous() and tensor.data_ptr():
            value.read(into=_memory_of(tensor))
            return
        value = value.read()
    with paddle.no_grad():
        source = (
            value
            if isinstance(value, paddle.Tensor)
            else paddle.to_tensor(value, place=tensor.place)
        )
        paddle.assign(
            source if source.dtype == tensor.dtype else source.astype(tensor.dtype), tensor
        )


def move(layer: nn.Layer, device: Any = None, dtype: Any = None) -> None:
    """Move parameters and all buffers in place. Unlike in Paddle's `to`, integers stay integers."""
    # Paddle's recurrent layers hold a buffer with no memory, which cannot be copied.
    blank = [
        (sublayer._buffers, name, buffer)
        for _, sublayer in _sublayers(layer)
        for name, buffer in sublayer._buffers.items()
        if buffer is not None and not buffer._is_initialized()
    ]
    for buffers, name, _ in blank:
        buffers[name] = None
    try:
        if device is not None:
            layer._to_impl(device=device)
        if dtype is not None:
            layer._to_impl(dtype=dtype, floating_only=True)
    finally:
        for buffers, name, buffer in blank:
            buffers[name] = buffer


def _memory_of(tensor: Tensor) -> np.ndarray:
    floats = (ctypes.c_float * math.prod(tensor.shape)).from_address(tensor.data_ptr())
    return np.ctypeslib.as_array(floats)


def _shape_of(value: Any) -> list[int] | str:
    return list(value.shape) if hasattr(value, "shape") else f"a {type(value).__name__}"


def _sublayers(layer: nn.Layer) -> Iterator[tuple[str, nn.Layer]]:
    for path, sublayer in layer.named_sublayers(include_self=True):
        yield f"{path}." if path else "", sublayer


def _holders(layer: nn.Layer) -> dict[str, nn.Layer]:
    inherited = getattr(nn.Layer, "get_extra_state", None)
    holders = {}
    for path, sublayer in _sublayers(layer):
        gives = getattr(type(sublayer), "get_extra_state", None) is not inherited
        if gives != hasattr(sublayer, "set_extra_state"):
            name = type(sublayer).__name__
            raise PalmError(f"{name} needs both get_extra_state and set_extra_state, or neither.")
        if gives:
            holders[path + EXTRA] = sublayer
    return holders


def _call_hooks(layer: nn.Layer, hook: str) -> None:
    for _, sublayer in _sublayers(layer):
        if hasattr(type(sublayer), hook):
            getattr(sublayer, hook)()

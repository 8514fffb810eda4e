"""Copies between the host and the device.

A read makes the host wait until the device has done all that it was given, after which the device
waits for the host. So an update reads once, and takes shapes from the arrays that it sent.
"""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from palm.runtime.startup import paddle

Key = TypeVar("Key")

# Paddle's Python wrappers of this take several times as long, and leak a list at every call.
_initialise = getattr(paddle, "original_init", paddle.Tensor.__init__)


def tensor_of(array: np.ndarray, place: Any, *, copy: bool) -> Any:
    """Only on a CPU can it do without a copy."""
    tensor, persistable = paddle.Tensor.__new__(paddle.Tensor), False
    _initialise(tensor, array, place, persistable, not copy)
    return tensor


def to_device(array: np.ndarray) -> Any:
    """A tensor that remembers its array, for `on_host`."""
    if not (isinstance(array, np.ndarray) and paddle.in_dynamic_mode()):
        return paddle.to_tensor(array)
    tensor = tensor_of(array, paddle.framework._current_expected_place(), copy=True)
    tensor.sent_from = array
    return tensor


def on_host(tensor: Any) -> np.ndarray:
    """A tensor's values, not to be changed. Those from `to_device` need no read."""
    array = getattr(tensor, "sent_from", None)
    return tensor.numpy() if array is None or tensor.inplace_version else array


def read_together(*groups: Mapping[Key, Sequence[Any]]) -> list[dict[Key, list[float]]]:
    """Lists of numbers and of tensors that hold one number each, all as floats by one read."""
    numbers = [one for group in groups for listed in group.values() for one in listed]
    tensors = [
        one if one.ndim == 0 else one.reshape([]) for one in filter(paddle.is_tensor, numbers)
    ]
    tensors = [one if one.dtype == paddle.float32 else one.astype("float32") for one in tensors]
    with paddle.no_grad():
        read = iter(paddle.stack(tensors).tolist() if tensors else ())
    return [
        {
            key: [next(read) if paddle.is_tensor(one) else float(one) for one in listed]
            for key, listed in group.items()
        }
        for group in groups
    ]

"""Copies between the host and the device.

A read makes the host wait until the device has done all that it was given, after which the device
waits for the host. So an update reads once, and takes shapes from the arrays that it sent.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from palm.runtime.startup import paddle


def to_device(array: np.ndarray) -> Any:
    """A tensor that remembers its array, for `on_host`."""
    tensor = paddle.to_tensor(array)
    if paddle.in_dynamic_mode():
        tensor.sent_from = array
    return tensor


def on_host(tensor: Any) -> np.ndarray:
    """A tensor's values, not to be changed. Those from `to_device` need no read."""
    array = getattr(tensor, "sent_from", None)
    return tensor.numpy() if array is None or tensor.inplace_version else array


def read_together(groups: Mapping[Any, Sequence[Any]]) -> dict[Any, list[float]]:
    """The values of tensors that hold one number each, by one read. Plain numbers may be there."""
    tensors = [one for group in groups.values() for one in group if paddle.is_tensor(one)]
    flat = [one if one.ndim == 0 else one.reshape([]) for one in tensors]
    flat = [one if one.dtype == paddle.float32 else one.astype("float32") for one in flat]
    with paddle.no_grad():
        values = iter(paddle.stack(flat).tolist() if flat else ())
    return {
        name: [next(values) if paddle.is_tensor(one) else float(one) for one in group]
        for name, group in groups.items()
    }

"""What an update asks of the device: calls into Paddle, and reads that the host waits for."""

from collections import Counter
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest.mock import patch

from palm.runtime import paddle

_READS = ("numpy", "item", "tolist", "__float__", "__int__", "__bool__", "__index__", "__array__")
# The shapes of their results depend on the data, so Paddle itself waits for them.
_HIDDEN_READS = ("where_index", "masked_select", "unique")


@contextmanager
def counting():
    """`calls` by operation, but for those of the backward pass, and the number of `reads`."""
    counted, within = SimpleNamespace(calls=Counter(), reads=0), []

    def watched(method):
        def read(*arguments, **options):
            counted.reads += not within
            within.append(method)
            try:
                return method(*arguments, **options)
            finally:
                within.pop()

        return read

    core = paddle.base.core
    core.clear_low_precision_op_list()
    paddle.set_flags({"FLAGS_low_precision_op_list": 1})
    with ExitStack() as stack:
        stack.callback(paddle.set_flags, {"FLAGS_low_precision_op_list": 0})
        for name in _READS:
            method = getattr(paddle.Tensor, name)
            stack.enter_context(patch.object(paddle.Tensor, name, watched(method)))
        yield counted
        for name, by_dtype in core.get_low_precision_op_list().items():
            counted.calls[name] = sum(map(int, by_dtype.split(",")))
    counted.reads += sum(counted.calls[name] for name in _HIDDEN_READS)


def second_update(trainer):
    """The first also makes the optimizer's state."""
    updates = trainer.updates()
    next(updates)
    with counting() as counted:
        next(updates)
    return counted

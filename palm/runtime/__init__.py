"""Device, threads and seeds: the one place that prepares and first imports Paddle."""

import hashlib
from typing import Any, TypeAlias

from palm.config.machine import thread_count
from palm.runtime.devices import on_cpu, place_inference, set_device
from palm.runtime.startup import paddle

__all__ = [
    "Tensor",
    "forget_failed_trace",
    "nn",
    "on_cpu",
    "paddle",
    "place_inference",
    "seed",
    "set_device",
    "set_threads",
    "threads",
]

nn: Any = paddle.nn
Tensor: TypeAlias = paddle.Tensor  # type: ignore[name-defined]

_threads = 1


def set_threads(count: int | None = None) -> int:
    """Compute on this many threads. None means PALM_THREADS, or else every usable core."""
    global _threads
    _threads = thread_count(count)
    paddle.base.core.set_num_threads(_threads)
    return _threads


def threads() -> int:
    return _threads


def seed(*parts: int) -> None:
    """Seed Paddle's generator, and so all dropout. Different parts give unrelated streams."""
    digest = hashlib.blake2b(repr([int(part) for part in parts]).encode(), digest_size=8).digest()
    paddle.seed(int.from_bytes(digest, "little") >> 1)


def forget_failed_trace() -> None:
    """Paddle keeps the values of a program that it failed to trace, by that program's address.

    The next program at that address would take them for its own, and crash the process.
    """
    from paddle.jit.dy2static import parameter_recorder as recorder

    recorder._global_parameter_recorder.__init__()
    recorder._global_inplace_map.__init__()


set_threads()

"""Device, threads and seeds: the one place that prepares and first imports Paddle."""

import hashlib
import re
from typing import Any, TypeAlias

from palm.config.machine import thread_count
from palm.errors import PalmError
from palm.runtime.startup import paddle

__all__ = ["Tensor", "nn", "on_cpu", "paddle", "seed", "set_device", "set_threads", "threads"]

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


def set_device(name: str = "auto") -> str:
    """Make new tensors on "cpu", "gpu" or "gpu:N"; "auto" takes a GPU if there is one."""
    if not isinstance(name, str) or not re.fullmatch(r"auto|cpu|gpu(:[0-9]{1,4})?", name):
        raise PalmError(f"The device {name!r} is unknown. Use auto, cpu, gpu, or gpu:N.")
    gpus = paddle.device.cuda.device_count() if paddle.device.is_compiled_with_cuda() else 0
    if name == "auto":
        name = "gpu" if gpus else "cpu"
    if name != "cpu" and int(name.partition(":")[2] or 0) >= gpus:
        fix = "Choose one of them" if gpus else "Install paddlepaddle-gpu on a machine with one"
        raise PalmError(
            f"The device {name!r} is not there: Paddle sees {gpus} GPUs. {fix}, or use cpu."
        )
    paddle.set_device(name)
    return str(paddle.get_device())


def on_cpu() -> bool:
    return bool(paddle.get_device() == "cpu")


set_threads()

"""The devices that Paddle has, and all that palm must know of each kind."""

import gc
import os
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from functools import cache
from typing import Any

from palm.errors import PalmError
from palm.runtime.startup import paddle

_NAME = re.compile(r"(\w+)(?::([0-9]{1,4}))?")
_BACKENDS = {"cpu": "gloo", "gpu": "nccl", "xpu": "bkcl"}
_CUSTOM_BACKEND = "xccl"
_PLUG_INS = ("npu", "mlu", "gcu")
"""Common kinds, whose names are no misspellings of "gpu" where their plug-ins are missing."""
_FIRST_GPU_POOL_MB = 256

half_dtype: ContextVar[str | None] = ContextVar("half_dtype", default=None)
"""That of the `mixed_precision` in force."""


def accelerators() -> dict[str, int]:
    """How many cards Paddle sees of each kind: "gpu", "xpu", or a plug-in's such as "npu"."""
    core = paddle.base.core
    counts = {
        "gpu": core.get_cuda_device_count() if core.is_compiled_with_cuda() else 0,
        "xpu": core.get_xpu_device_count() if core.is_compiled_with_xpu() else 0,
        **{kind: core.get_custom_device_count(kind) for kind in core.get_all_custom_device_type()},
    }
    return {kind: count for kind, count in counts.items() if count}


def set_device(name: str = "auto") -> str:
    """Make new tensors on a kind of device, such as "gpu", or on one card, such as "npu:1".

    "auto" stays on the accelerator in use, or else takes the first that there is.
    """
    if name == "auto":
        name = next(iter(accelerators()), "cpu") if on_cpu() else paddle.get_device()
    if name != "cpu":
        _check_is_there(name)
    paddle.set_device(name)
    return str(paddle.get_device())


def _check_is_there(name: str) -> None:
    parts = _NAME.fullmatch(name) if isinstance(name, str) else None
    counts = accelerators()
    if parts and int(parts[2] or 0) < counts.get(parts[1], 0):
        return
    cards = [f"{kind}:{card}" for kind, count in counts.items() for card in range(count)]
    choices = f"Use one of: {', '.join(['auto', 'cpu', *cards])}."
    if not parts or parts[1] in ("cpu", "auto"):
        raise PalmError(f"The device {name!r} is unknown. {choices}")
    if parts[1].lower() == "cuda":
        raise PalmError(f"The device {name!r} is unknown: Paddle calls it gpu. {choices}")
    known = [*counts, *_BACKENDS, *_PLUG_INS, "auto"]
    if parts[1] not in known and (near := get_close_matches(parts[1].lower(), known, n=1)):
        raise PalmError(f"The device {name!r} is unknown. Did you mean {near[0]!r}? {choices}")
    build = f"paddlepaddle-{parts[1]}" if parts[1] in _BACKENDS else "its plug-in for Paddle"
    needs = "" if parts[1] in counts else f" It needs {build}, and a card with its driver."
    raise PalmError(f"The device {name!r} is not there.{needs} {choices}")


def device_kind() -> str:
    """That of the device in use, without the card's number."""
    return str(paddle.get_device()).partition(":")[0]


def on_cpu() -> bool:
    return bool(paddle.get_device() == "cpu")


def take_own_card(name: str) -> None:
    """Set the device of one worker among several: the launcher's choice, or that of its rank."""
    if ":" in name:
        raise PalmError(
            f"trainer.device: {name} would put all workers on one card. Leave out the number, and "
            "choose the cards with CUDA_VISIBLE_DEVICES or its like."
        )
    counts = accelerators()
    kind = next(iter(counts), "cpu") if name == "auto" else name
    if kind in counts:
        selection = f"FLAGS_selected_{kind}s"
        own = os.environ.get(selection) or os.environ.get("PADDLE_LOCAL_RANK", "0")
        if int(own) >= counts[kind]:
            raise PalmError(
                f"Each worker needs a card of its own, and Paddle sees {counts[kind]} of the kind "
                f"{kind}. Start fewer workers, or set trainer.device: cpu."
            )
        os.environ[selection] = own
    set_device(kind)


def collective_backend() -> str:
    """The library through which workers on this kind of device add up their gradients."""
    return _BACKENDS.get(device_kind(), _CUSTOM_BACKEND)


def place_inference(config: Any) -> None:
    """Have a `paddle.inference.Config` compute on the device in use, in float32."""
    kind, _, card = paddle.get_device().partition(":")
    if kind == "gpu":
        config.enable_use_gpu(_FIRST_GPU_POOL_MB, int(card))
    elif kind == "xpu":
        config.enable_xpu()
        config.set_xpu_device_id(int(card))
        # Its passes round dense layers to 16 bits, which no export has verified.
        config.switch_ir_optim(False)
    elif kind != "cpu":
        config.enable_custom_device(kind, int(card))


@contextmanager
def mixed_precision(dtype: str) -> Iterator[None]:
    """Matrix products in "bfloat16" or "float16", and what needs the digits in float32."""
    token = half_dtype.set(dtype)
    try:
        with paddle.amp.auto_cast(level="O1", dtype=dtype):
            yield
    finally:
        half_dtype.reset(token)


@contextmanager
def full_precision() -> Iterator[None]:
    """A stretch within `mixed_precision` in which no tensor is rounded."""
    with paddle.amp.auto_cast(enable=False):
        yield


def multiplies_in(dtype: str) -> bool:
    """Whether `mixed_precision` has an effect on the accelerator in use."""
    return _multiplies_in(dtype, paddle.get_device())


@cache
def _multiplies_in(dtype: str, device: str) -> bool:
    """A card's word is not enough: Paddle has stricter rules, and stays in float32 if they fail."""
    if not getattr(paddle.amp, f"is_{dtype}_supported")():
        return False
    ones = paddle.ones([8, 8], "float32")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with mixed_precision(dtype):
                return bool(paddle.matmul(ones, ones).dtype == getattr(paddle, dtype))
    except RuntimeError:  # A plug-in has no such kernel.
        return False


def generator_states() -> dict[str, object]:
    """Those of the random numbers on the host and on the device in use."""
    return {device: paddle.get_rng_state(device) for device in ("cpu", paddle.get_device())}


def set_generators(states: Mapping[str, object]) -> None:
    for device, state in states.items():
        paddle.set_rng_state(state, device)


@contextmanager
def keeping_generators() -> Iterator[None]:
    """Whatever is seeded or drawn in this block, the caller's random numbers go on as before."""
    states = generator_states()
    try:
        yield
    finally:
        set_generators(states)


def is_out_of_memory(error: BaseException) -> bool:
    """Paddle reports a plug-in's failed allocation like any other failure of that plug-in.

    An error that has passed through a hook or a static program keeps only its words.
    """
    signs = "ResourceExhaustedError", "CustomDevice error"
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)


def release_memory() -> None:
    """Give the device back the blocks that Paddle keeps for later, so that they can be merged."""
    if not on_cpu():
        gc.collect()  # A finished trainer, such as a teacher's, holds its tensors in a cycle.
        paddle.device.empty_cache()

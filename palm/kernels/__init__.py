"""Fused CPU kernels and their plain-Paddle twins, behind one interface."""

import logging
from functools import cache

from palm.errors import PalmError, suggest
from palm.kernels.interface import ACTIVATIONS, AdamStep, Kernels, Layout, TrainingKernels
from palm.kernels.plain import PaddedKernels, PlainKernels
from palm.kernels.spacing import BLIND, DistanceBias, Spacing
from palm.runtime import on_cpu, paddle

__all__ = [
    "ACTIVATIONS",
    "BLIND",
    "AdamStep",
    "DistanceBias",
    "Kernels",
    "Layout",
    "Spacing",
    "TrainingKernels",
    "choose_kernels",
]

log = logging.getLogger(__name__)

_NAMES = ("auto", "fused", "plain", "padded")


def choose_kernels(name: str = "auto") -> TrainingKernels:
    """Kernels by name. Only "padded" can be traced; "auto" is "fused" wherever that can run."""
    if name not in _NAMES:
        raise PalmError(f"There are no kernels named {name!r}. {suggest(name, _NAMES)}")
    if name in ("plain", "padded"):
        return PaddedKernels() if name == "padded" else PlainKernels()
    if on_cpu() and paddle.get_default_dtype() == "float32":
        return _fused()
    if name == "fused":
        _warn_once("they need float32 on a CPU")
    return PlainKernels()


@cache
def _fused() -> TrainingKernels:
    try:
        from palm.kernels.fused import FusedKernels

        return FusedKernels()
    except Exception as error:  # Whatever keeps compiled code from loading, plain Paddle works.
        _warn_once(f"they cannot be loaded ({error})")
        return PlainKernels()


@cache
def _warn_once(reason: str) -> None:
    log.warning(
        "The fused kernels are not used: %s. Plain Paddle computes the same, but on a CPU more "
        "slowly. Set trainer.kernels to plain to choose it without this message.",
        reason,
    )

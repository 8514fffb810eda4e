"""Fused CPU kernels and their plain-Paddle twins, behind one interface."""

from palm.errors import PalmError, suggest
from palm.kernels.interface import ACTIVATIONS, Kernels, Layout
from palm.kernels.plain import PaddedKernels, PlainKernels

__all__ = ["ACTIVATIONS", "Kernels", "Layout", "choose_kernels"]

_NAMES = ("auto", "fused", "plain", "padded")


def choose_kernels(name: str = "auto") -> Kernels:
    if name not in _NAMES:
        raise PalmError(f"There are no kernels named {name!r}. {suggest(name, _NAMES)}")
    return PaddedKernels() if name == "padded" else PlainKernels()

"""Checks of the old interface's arguments. Most come by position, so a slip is easily made."""

import math
from numbers import Real
from typing import Any

from palm.errors import PalmError, suggest


def whole(name: str, value: Any, least: int = 1) -> int:
    if not _is_number(value) or value != int(value) or value < least:
        raise PalmError(f"{name} must be a whole number from {least} up, not {value!r}.")
    return int(value)


def amount(name: str, value: Any, below: float = math.inf) -> float:
    if not _is_number(value) or not 0 <= value < below:
        limit = "up" if below == math.inf else f"to below {below:g}"
        raise PalmError(f"{name} must be a number from 0 {limit}, not {value!r}.")
    return float(value)


def choice(name: str, value: Any, *choices: str) -> str:
    if not isinstance(value, str) or value not in choices:
        raise PalmError(f"{name} cannot be {value!r}. {suggest(value, choices)}")
    return value


def is_training(phase: Any) -> bool:
    """YAML jobs call the other phase "pred"."""
    return phase != "pred" and choice("phase", phase, "train", "predict") == "train"


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)

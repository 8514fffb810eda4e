"""Checks on the options of targets and heads, for callers who come without a job file."""

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

from palm.errors import PalmError


def check_number(
    key: str, value: Any, wanted: str = "a number", fits: Callable[[float], bool] = math.isfinite
) -> float:
    is_number = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    if not is_number or not fits(float(value)):
        raise PalmError(f"`{key}` is {value!r}. Give {wanted}.")
    return float(value)


def check_share(key: str, value: Any) -> float:
    return check_number(key, value, "a number from 0 to below 1", lambda share: 0 <= share < 1)


def check_amount(key: str, value: Any) -> float:
    return check_number(key, value, "a number of 0 or more", lambda amount: amount >= 0)


def check_count(key: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise PalmError(f"`{key}` is {value!r}. Give a whole number of 1 or more.")
    return int(value)


def check_flag(key: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise PalmError(f"`{key}` is {value!r}. Give true or false.")
    return value

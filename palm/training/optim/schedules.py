"""How the learning rate moves over a run."""

import math
from collections.abc import Callable

Schedule = Callable[[int], float]
"""The share of the peak rate for an update, counted from 1."""


def make_schedule(kind: str, warmup: float, steps: int) -> Schedule:
    """A linear rise to the peak at the last warmup update, then `kind`. No update has rate 0."""
    rising = int(warmup) if warmup >= 1 else math.ceil(round(warmup * steps, 6))

    def share(step: int) -> float:
        if step <= rising:
            return step / rising
        if kind == "noam":
            return math.sqrt(rising / step)
        progress = min((step - rising - 1) / max(steps - rising, 1), 1)
        if kind == "cosine":
            return (1 + math.cos(math.pi * progress)) / 2
        return 1 - progress if kind == "linear" else 1.0

    return share

"""How another library's user gets a target's answer from a model's last layer."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Readout(NamedTuple):
    labels: Sequence[str] = ()
    """A name for each output."""
    scale: float = 1.0
    shift: float = 0.0
    """Folded into the last layer, after `scale`."""
    squash: str | None = None
    """The function, "softmax" or "sigmoid", that then gives palm's scores."""
    problem: str | None = None
    """The `problem_type` of transformers."""
    rules: Mapping[str, Any] = {}
    """What palm decides by beyond the scores, as JSON values."""
    notes: Sequence[str] = ()
    """What palm does and the library does not, in Markdown that holds no label."""

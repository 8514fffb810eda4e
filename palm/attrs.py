"""What readers, backbones and heads declare about their arrays, and the check that they fit."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from palm.errors import PalmError, suggest

BATCH = "batch"
TOKENS = "tokens"
IGNORE = -100
"""Fills integer labels where there is nothing to learn. Float labels use NaN."""


@dataclass(frozen=True)
class Attr:
    """An array's shape and dtype. An axis is a size, a name such as "batch", or -1 for any."""

    shape: tuple[int | str, ...]
    dtype: str = "float32"

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(self.shape))

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"

    def fits(self, other: "Attr") -> bool:
        return (
            self.dtype == other.dtype
            and len(self.shape) == len(other.shape)
            and all(a == b or -1 in (a, b) for a, b in zip(self.shape, other.shape, strict=True))
        )


Attrs = Mapping[str, Attr]
Arrays = dict[str, np.ndarray]

TOKEN_IDS = Attr((BATCH, TOKENS), "int64")
TEXT_INPUTS: Attrs = {
    "input_ids": TOKEN_IDS,
    "attention_mask": TOKEN_IDS,
    "token_type_ids": TOKEN_IDS,
}


def check_attrs(needs: Mapping[str, Attrs], gives: Mapping[str, Attrs]) -> dict[str, Attr]:
    """Merge what components need and check it against what others give.

    Both arguments map a component's description to its attrs. All conflicts are raised at once,
    each naming both sides.
    """
    given = {name: (giver, attr) for giver, attrs in gives.items() for name, attr in attrs.items()}
    needed: dict[str, list[tuple[str, Attr]]] = {}
    problems = []
    for user, attrs in needs.items():
        for name, attr in attrs.items():
            problems += [
                f"{user} needs {name!r} as {attr}, but {other} needs it as {theirs}."
                for other, theirs in needed.get(name, [])
                if not attr.fits(theirs)
            ]
            needed.setdefault(name, []).append((user, attr))
            if name not in given:
                problems.append(
                    f"{user} needs {name!r}, which is not given by {' or '.join(gives)}. "
                    + suggest(name, given, noun="given names")
                )
            elif not attr.fits(given[name][1]):
                giver, theirs = given[name]
                problems.append(f"{user} needs {name!r} as {attr}, but {giver} gives {theirs}.")
    if problems:
        raise PalmError("\n".join(problems))
    return {name: given[name][1] for name in needed}

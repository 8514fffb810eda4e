"""What a tool's way of writing annotations must say of itself."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from palm.data.row import Row
from palm.readers.formats.options import Options

LOOK_AHEAD = 1000
"""How many rows a shape may hold back to learn what the file is like."""


@dataclass(frozen=True)
class Shape:
    """Turns the rows of any format, such as JSON or CSV, into ordinary ones."""

    fits: Callable[[Row, Options], bool]
    """Whether a file with this first row can be in this shape."""
    convert: Callable[[Iterator[Row], Options], Iterator[Row]]
    likely: Callable[[Sequence[Row]], bool] | None = None
    """For a shape that ordinary rows can resemble, and that a job must therefore name: whether
    a draft should. Without it, every file that fits is converted."""
    heads: Callable[[Sequence[Row]], Collection[str]] | None = None
    """The columns that deserve a head, from the file's own rows. Without it, any may."""


def like(row: Row, values: Any) -> Row:
    """Other values from the same place in the file."""
    return Row(values, row.source, row.line)

"""What is left of a task once it is trained."""

from collections.abc import Mapping
from dataclasses import dataclass

from palm.readers.reader import Reader
from palm.targets import Target


@dataclass(frozen=True)
class Route:
    """The way from a row to its answers: a reader, and the targets of the heads that read it."""

    reader: Reader
    targets: Mapping[str, Target]
    auxiliary: bool = False

"""How a task's rows become a model's inputs, and its outputs become answers."""

from collections.abc import Mapping
from dataclasses import dataclass

from palm.readers.reader import Reader
from palm.targets import Target


@dataclass(frozen=True)
class Codec:
    """A reader that encodes rows, and the targets that decode its heads' outputs.

    It is all that is left of a task once the task is trained.
    """

    reader: Reader
    targets: Mapping[str, Target]
    auxiliary: bool = False

"""What attention makes of the distance between two tokens."""

from dataclasses import dataclass

import numpy as np

from palm.runtime import Tensor


@dataclass(frozen=True)
class DistanceBias:
    """A learnt number for each head and bucket of distances, which is added to the scores."""

    table: Tensor
    """[buckets, heads]."""
    buckets: np.ndarray
    """The bucket of each distance from -`farthest` to `farthest`: a query's place less a key's."""

    @property
    def farthest(self) -> int:
        """Greater distances count as this one."""
        return len(self.buckets) // 2


@dataclass(frozen=True)
class Spacing:
    """By default attention is blind to distance."""

    reach: int = 0
    """If above 0, a token sees only so many places to each side."""
    rotary_base: float = 0.0
    """If above 0, the two halves of each query and key are turned by an angle for each place."""
    bias: DistanceBias | None = None

    def frequencies(self, head_size: int) -> np.ndarray:
        """The angles [head_size / 2] of one place, rounded as they were in pretraining."""
        powers = np.arange(0, head_size, 2, dtype=np.float32) / np.float32(head_size)
        return 1 / (self.rotary_base ** powers.astype(np.float64)).astype(np.float32)


BLIND = Spacing()

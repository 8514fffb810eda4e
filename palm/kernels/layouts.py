"""The two layouts in plain Paddle: tokens with their padding, and without."""

from functools import cached_property

from palm.kernels.interface import Layout
from palm.runtime import Tensor, paddle


class Padded(Layout):
    """Vectors stay [B, T, H], so no shape depends on the data."""

    def __init__(self, mask: Tensor) -> None:
        self.real = mask != 0

    def pack(self, ids: Tensor) -> Tensor:
        return ids * self.real.astype(ids.dtype)

    def unpack(self, tokens: Tensor) -> Tensor:
        return tokens * self.real.astype(tokens.dtype).unsqueeze(-1)

    def mean(self, tokens: Tensor) -> Tensor:
        weights = self.real.astype(tokens.dtype).unsqueeze(1)
        total = paddle.matmul(weights, self.spread(tokens)).squeeze(1)
        return total / weights.sum(-1).clip(min=1.0)

    def spread(self, tokens: Tensor) -> Tensor:
        """Vectors as [B, T, H], with anything finite at the padding."""
        return tokens

    def collect(self, padded: Tensor) -> Tensor:
        """The reverse of `spread`."""
        return padded


class Packed(Padded):
    """Vectors are [N, H]: the real tokens alone, row after row."""

    @cached_property
    def places(self) -> Tensor:
        return paddle.nonzero(self.real.flatten()).flatten()

    def pack(self, ids: Tensor) -> Tensor:
        return paddle.gather(ids.flatten(), self.places)

    def unpack(self, tokens: Tensor) -> Tensor:
        return self.spread(tokens)

    def spread(self, tokens: Tensor) -> Tensor:
        rows, length = self.real.shape
        zeros = paddle.zeros([rows * length, tokens.shape[-1]], tokens.dtype)
        return paddle.scatter(zeros, self.places, tokens).reshape([rows, length, -1])

    def collect(self, padded: Tensor) -> Tensor:
        return paddle.gather(padded.flatten(0, 1), self.places)

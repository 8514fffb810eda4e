"""The two layouts in plain Paddle: tokens with their padding, and without."""

from functools import cached_property

import numpy as np

from palm.kernels.interface import Layout
from palm.runtime import Tensor, paddle
from palm.runtime.transfers import on_host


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
        # Divided first, as a long row's sum would overflow float16.
        weights = weights / weights.sum(-1, keepdim=True).clip(min=1.0)
        return paddle.matmul(weights, self.spread(tokens)).squeeze(1)

    def spread(self, tokens: Tensor) -> Tensor:
        """Vectors as [B, T, H], with anything finite at the padding."""
        return tokens

    def collect(self, padded: Tensor) -> Tensor:
        """The reverse of `spread`."""
        return padded


class Packed(Padded):
    """Vectors are [N, H]: the real tokens alone, row after row.

    Its indices are made on the host. The device would have to be waited for, to learn N.
    """

    def __init__(self, mask: Tensor) -> None:
        super().__init__(mask)
        self._real = on_host(mask) != 0
        self._lengths = self._real.sum(axis=1)
        self.longest = int(self._lengths.max(initial=0))
        self.places = paddle.to_tensor(np.flatnonzero(self._real))

    @cached_property
    def starts(self) -> Tensor:
        """Row i has the tokens from starts[i] to starts[i + 1]."""
        return paddle.to_tensor(np.append(0, self._lengths.cumsum()), "int32")

    @cached_property
    def columns(self) -> Tensor:
        """Each token's place in its padded row."""
        return paddle.to_tensor(np.nonzero(self._real)[1])

    @cached_property
    def _nearest(self) -> Tensor:
        """For each place of the padded rows, its token or else the one before."""
        return paddle.to_tensor((self._real.cumsum() - 1).clip(min=0))

    def pack(self, ids: Tensor) -> Tensor:
        return paddle.gather(ids.flatten(), self.places)

    def unpack(self, tokens: Tensor) -> Tensor:
        zeros = paddle.zeros([self._real.size, *tokens.shape[1:]], tokens.dtype)
        return self._as_rows(paddle.scatter(zeros, self.places, tokens))

    def spread(self, tokens: Tensor) -> Tensor:
        if not self.longest:
            return self.unpack(tokens)
        # Not by `scatter`, which mixed precision would run in float32.
        return self._as_rows(paddle.gather(tokens, self._nearest))

    def collect(self, padded: Tensor) -> Tensor:
        return paddle.gather(padded.flatten(0, 1), self.places)

    def _as_rows(self, flat: Tensor) -> Tensor:
        return flat.reshape([*self._real.shape, *flat.shape[1:]])

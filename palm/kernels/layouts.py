"""The two layouts in plain Paddle: tokens with their padding, and without."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from palm.kernels.interface import MASKED_SCORE, Layout
from palm.runtime import Tensor, paddle
from palm.runtime.transfers import on_host, to_device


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
        self._real = on_host(mask) != 0
        self._lengths = self._real.sum(axis=1)
        self.longest = int(self._lengths.max(initial=0))
        self.places = to_device(np.flatnonzero(self._real))
        self._hidden: dict[paddle.dtype, Tensor] = {}

    @cached_property
    def real(self) -> Tensor:  # type: ignore[override]
        return to_device(self._real)

    @cached_property
    def starts(self) -> Tensor:
        """Row i has the tokens from starts[i] to starts[i + 1]."""
        return to_device(np.append(0, self._lengths.cumsum()).astype(np.int32))

    @cached_property
    def columns(self) -> Tensor:
        """Each token's place in its padded row."""
        return to_device(np.nonzero(self._real)[1])

    @cached_property
    def _nearest(self) -> Tensor:
        """For each place of the padded rows, its token or else the one before."""
        return to_device((self._real.cumsum() - 1).clip(min=0))

    def pack(self, ids: Tensor) -> Tensor:
        return to_device(on_host(ids)[self._real])

    def positions(self, ids: Tensor, offset: int) -> Tensor:
        counted = on_host(ids) != offset - 1
        return to_device((counted.cumsum(1) * counted + (offset - 1))[self._real])

    def mean(self, tokens: Tensor) -> Tensor:
        shares = self._real / self._lengths.clip(min=1)[:, None]
        weights = to_device(shares[:, None].astype(np.float32)).astype(tokens.dtype)
        return paddle.matmul(weights, self.spread(tokens)).squeeze(1)

    def unpack(self, tokens: Tensor) -> Tensor:
        zeros = paddle.zeros([self._real.size, *tokens.shape[1:]], tokens.dtype)
        return self._as_rows(paddle.scatter(zeros, self.places, tokens))

    def spread(self, tokens: Tensor, shape: Sequence[int] = ()) -> Tensor:
        """With a `shape`, each token's vector takes that one."""
        if not self.longest:
            return self.unpack(tokens)
        # Not by `scatter`, which mixed precision would run in float32.
        return self._as_rows(paddle.gather(tokens, self._nearest), shape)

    def hidden(self, dtype: paddle.dtype) -> Tensor:
        """[B, 1, 1, T], to add to attention's scores. All layers share it."""
        if dtype not in self._hidden:
            scores = np.where(self._real, 0, MASKED_SCORE).astype(np.float32)[:, None, None]
            self._hidden[dtype] = to_device(scores).astype(dtype)
        return self._hidden[dtype]

    def collect(self, padded: Tensor) -> Tensor:
        return paddle.gather(padded.flatten(0, 1), self.places)

    def _as_rows(self, flat: Tensor, shape: Sequence[int] = ()) -> Tensor:
        # `Tensor.reshape` takes longer to check its arguments than this takes to run.
        return paddle._C_ops.reshape(flat, [*self._real.shape, *(shape or flat.shape[1:])])

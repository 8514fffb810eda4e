"""The operations that an encoder and its optimizer are written in."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from palm.kernels.spacing import Spacing
from palm.runtime import Tensor, paddle

ACTIVATIONS = ("gelu", "gelu_tanh", "relu")
# Finite in float16 too, so that a row of padding alone gives no NaN.
MASKED_SCORE = -3e4


class Affine(Protocol):
    """A dense layer, whose weight is [in, out], or a layer norm."""

    weight: Tensor
    bias: Tensor | None


class Layout(ABC):
    """How one batch's tokens are held between the encoder's operations."""

    @abstractmethod
    def pack(self, ids: Tensor) -> Tensor:
        """Integers [B, T] in this layout."""

    @abstractmethod
    def unpack(self, tokens: Tensor) -> Tensor:
        """Vectors in this layout as [B, T, H], with zeros at the padding."""

    @abstractmethod
    def mean(self, tokens: Tensor) -> Tensor:
        """The mean [B, H] of each row's vectors; zeros for a row that is all padding."""

    def first(self, unpacked: Tensor) -> Tensor:
        """The first vector [B, H] of each row of what `unpack` gave."""
        return unpacked[:, 0]

    def pool(self, unpacked: Tensor, mask: Tensor, mode: str) -> Tensor:
        """The "max", "last", "weighted_mean" or "mean_sqrt_length" [B, H] of what `unpack` gave."""
        real = (mask != 0).astype(unpacked.dtype)
        if mode == "max":
            return (unpacked + ((1 - real) * MASKED_SCORE).unsqueeze(-1)).max(axis=1)
        places = real.cumsum(1) * real
        if mode == "last":
            weights = (places == places.max(axis=1, keepdim=True)).astype(real.dtype)
        elif mode == "weighted_mean":
            weights = places / places.sum(axis=1, keepdim=True).clip(min=1.0)
        else:
            weights = real / real.sum(axis=1, keepdim=True).clip(min=1.0).sqrt()
        return paddle.matmul(weights.unsqueeze(1), unpacked).squeeze(1)

    def join(self, vectors: Sequence[Tensor], *, unit: bool = False) -> Tensor:
        """Each row's pooled vectors end to end, and with `unit` at length 1."""
        joined = paddle.concat(list(vectors), axis=1) if vectors[1:] else vectors[0]
        if not unit:
            return joined
        return joined / ((joined * joined).sum(axis=1, keepdim=True) + 1e-12).sqrt()

    def positions(self, ids: Tensor, offset: int) -> Tensor:
        """Packed positions from `offset` on, counted over the ids other than `offset - 1`."""
        counted = (ids != offset - 1).astype(ids.dtype)
        return self.pack(counted.cumsum(1) * counted + (offset - 1))

    def zeros(self, packed: Tensor) -> Tensor:
        """The id 0 for each of the packed ids."""
        return packed * 0


class Kernels(ABC):
    """One way to compute an encoder. Token vectors are in the `layout` of the same kernels.

    A block touches them through these operations alone, as they may be names in a graph. One that
    is made of others is there for a back end to fuse.

    A `dropout` is the rate to apply now, so it is 0 in evaluation. Masks follow from the state of
    Paddle's generator alone.
    """

    name: str

    @abstractmethod
    def layout(self, mask: Tensor) -> Layout:
        """The layout of a batch whose `mask` [B, T] is 0 at the padding, wherever that is."""

    @abstractmethod
    def dropout(self, vectors: Tensor, rate: float) -> Tensor:
        """Dropout on a tensor of any shape."""

    @abstractmethod
    def embed(
        self,
        lookups: Sequence[tuple[Tensor, Tensor]],
        norm: Affine,
        *,
        epsilon: float,
        dropout: float,
    ) -> Tensor:
        """dropout(norm(the sum of table[ids])), over pairs of a table and packed ids."""

    @abstractmethod
    def attend(
        self,
        tokens: Tensor,
        qkv: Affine,
        layout: Layout,
        *,
        heads: int,
        dropout: float,
        spacing: Spacing | None = None,
    ) -> Tensor:
        """Self-attention within each row. `qkv` gives queries, keys and values side by side."""

    @abstractmethod
    def dense(self, tokens: Tensor, dense: Affine) -> Tensor:
        """tokens @ weight + bias."""

    @abstractmethod
    def dense_gated(self, tokens: Tensor, dense: Affine, activation: str) -> Tensor:
        """One of `ACTIVATIONS` on the first half of a dense layer's outputs, times the second."""

    @abstractmethod
    def activate(self, tokens: Tensor, activation: str) -> Tensor:
        """One of `ACTIVATIONS`, or "tanh"."""

    @abstractmethod
    def norm(self, tokens: Tensor, norm: Affine, *, epsilon: float) -> Tensor:
        """The layer norm of each vector."""

    def add(self, tokens: Tensor, others: Tensor) -> Tensor:
        return tokens + others

    def multiply(self, tokens: Tensor, gates: Tensor) -> Tensor:
        return tokens * gates

    def dense_activation(self, tokens: Tensor, dense: Affine, activation: str) -> Tensor:
        """For one of `ACTIVATIONS`."""
        return self.activate(self.dense(tokens, dense), activation)

    def dense_add_norm(
        self,
        tokens: Tensor,
        dense: Affine,
        residual: Tensor,
        norm: Affine,
        *,
        epsilon: float,
        dropout: float,
    ) -> Tensor:
        summed = self.add(residual, self.dropout(self.dense(tokens, dense), dropout))
        return self.norm(summed, norm, epsilon=epsilon)


class AdamStep(NamedTuple):
    """One update of AdamW. `step` counts from 1, and the gradient is multiplied by `grad_scale`.

    Afterwards `average` moves towards the new parameter by the share `average_rate`.
    """

    rate: float
    beta1: float
    beta2: float
    epsilon: float
    weight_decay: float
    step: int
    grad_scale: float = 1.0
    average: Tensor | None = None
    average_rate: float = 0.0


class TrainingKernels(Kernels):
    """Kernels that can also update parameters."""

    scales_in_adamw = False
    """Whether a `grad_scale` costs `adamw` nothing."""

    @abstractmethod
    def sum_of_squares(self, grads: Sequence[Tensor]) -> Tensor | float:
        """Not finite if any element is not. It may still be on the device."""

    def squared_norm(self, grads: Sequence[Tensor]) -> float:
        return float(self.sum_of_squares(grads))

    @abstractmethod
    def divide_in_place(self, grads: Sequence[Tensor], divisor: float) -> None:
        """All of them must be finite."""

    @abstractmethod
    def adamw(
        self, param: Tensor, grad: Tensor, mean: Tensor, variance: Tensor, by: AdamStep
    ) -> None:
        """Update `param` and its moments in place."""

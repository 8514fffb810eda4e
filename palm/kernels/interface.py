"""The operations that an encoder and its optimizer are written in."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Protocol

from palm.runtime import Tensor

ACTIVATIONS = ("gelu", "gelu_tanh", "relu")


class Affine(Protocol):
    """A dense layer, whose weight is [in, out], or a layer norm."""

    weight: Tensor
    bias: Tensor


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


class Kernels(ABC):
    """One way to compute. Token vectors are in the `layout` of the same kernels.

    A `dropout` is the rate to apply now, so it is 0 in evaluation. Masks follow from the state of
    Paddle's generator alone.
    """

    name: str

    @abstractmethod
    def layout(self, mask: Tensor) -> Layout:
        """The layout of a batch whose `mask` [B, T] is 0 at the padding, wherever that is."""

    @abstractmethod
    def dropout(self, vectors: Tensor, rate: float) -> Tensor:
        """Dropout by itself, on a tensor of any shape: for heads."""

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
        self, tokens: Tensor, qkv: Affine, layout: Layout, *, heads: int, dropout: float
    ) -> Tensor:
        """Self-attention within each row. `qkv` gives queries, keys and values side by side."""

    @abstractmethod
    def dense_activation(self, tokens: Tensor, dense: Affine, activation: str) -> Tensor:
        """activation(dense(tokens)), for one of `ACTIVATIONS`."""

    @abstractmethod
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
        """norm(dropout(dense(tokens)) + residual)."""

    @abstractmethod
    def squared_norm(self, grads: Sequence[Tensor]) -> float:
        """The sum of all squares, which is not finite if any element is not."""

    @abstractmethod
    def adamw(
        self,
        param: Tensor,
        grad: Tensor,
        mean: Tensor,
        variance: Tensor,
        *,
        rate: float,
        beta1: float,
        beta2: float,
        epsilon: float,
        weight_decay: float,
        step: int,
        grad_scale: float = 1.0,
        average: Tensor | None = None,
        average_rate: float = 0.0,
    ) -> None:
        """Update `param` and its moments in place from `grad * grad_scale`; `step` counts from 1.

        Then `average` moves towards the new `param` by the share `average_rate`.
        """

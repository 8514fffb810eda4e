"""The fast path on a CPU: matrix products, and one compiled pass between each two."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import cast

import numpy as np

from palm.errors import PalmError
from palm.kernels import bfloat16, operations
from palm.kernels.autograd import as_tensor, check_recording
from palm.kernels.interface import ACTIVATIONS, AdamStep, Affine, Layout
from palm.kernels.layouts import Packed
from palm.kernels.native.library import launch, library
from palm.kernels.plain import PlainKernels
from palm.kernels.product import Product
from palm.kernels.sizes import FLOATS_PER_PART, ROWS_PER_PART, parts
from palm.kernels.spacing import BLIND, Spacing
from palm.runtime import Tensor, paddle


class FusedLayout(Layout):
    """Vectors are [N, H]: the real tokens alone. Row i has those from starts[i] to starts[i+1]."""

    def __init__(self, mask: Tensor) -> None:
        self.real = mask.numpy() != 0
        if self.real.ndim != 2:
            raise PalmError(f"The attention mask has the shape {mask.shape}, not [batch, tokens].")
        self.lengths = self.real.sum(1, dtype=np.int64)
        self.starts = np.concatenate([[0], self.lengths.cumsum()])

    @cached_property
    def has_gaps(self) -> bool:
        """Whether padding stands between two tokens of a row, which packing brings closer."""
        return bool((np.diff(self.real, axis=1, prepend=False).sum(1) > 2).any())

    def pack(self, ids: Tensor) -> Tensor:
        if tuple(ids.shape) != self.real.shape:
            raise PalmError(
                f"Ids of the shape {ids.shape} do not fit a mask of {list(self.real.shape)}."
            )
        return as_tensor(ids.numpy()[self.real])

    def unpack(self, tokens: Tensor) -> Tensor:
        spread = operations.scatter(tokens, np.flatnonzero(self.real), self.real.size)
        return spread.reshape([*self.real.shape, tokens.shape[1]])

    def mean(self, tokens: Tensor) -> Tensor:
        rows = len(self.lengths)
        sums = operations.scatter(tokens, np.arange(rows).repeat(self.lengths), rows)
        return sums / as_tensor(self.lengths.clip(1)[:, None].astype(np.float32))


class FusedKernels(PlainKernels):
    """An operation that has no fused form is the plain one."""

    name = "fused"
    scales_in_adamw = True

    def __init__(self) -> None:
        check_recording()
        library()

    def layout(self, mask: Tensor) -> Layout:
        return FusedLayout(mask)

    def dropout(self, vectors: Tensor, rate: float) -> Tensor:
        if not rate:
            return vectors
        rows = vectors.contiguous().reshape([-1, vectors.shape[-1]])
        return operations.dropout(rows, rate).reshape(vectors.shape)

    def embed(
        self,
        lookups: Sequence[tuple[Tensor, Tensor]],
        norm: Affine,
        *,
        epsilon: float,
        dropout: float,
    ) -> Tensor:
        ids = [_indices(ids) for _, ids in lookups]
        summed = operations.gather([table for table, _ in lookups], ids)
        nothing_added = paddle.zeros_like(norm.weight), paddle.zeros_like(summed)
        normed = operations.add_norm(
            Product.of(summed), *nothing_added, *_scaling(norm), epsilon, 0.0
        )
        return operations.dropout(normed, dropout) if dropout else normed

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
        batch, spacing = cast(FusedLayout, layout), spacing or BLIND
        if spacing is not BLIND and batch.has_gaps:
            plain = Packed(paddle.to_tensor(batch.real, "int64"))
            return super().attend(tokens, qkv, plain, heads=heads, dropout=dropout, spacing=spacing)
        starts, product = batch.starts, _multiply(tokens, qkv)
        rows, columns = product.value.shape
        if rows != starts[-1] or heads < 1 or columns % (3 * heads):
            raise PalmError(
                f"Attention with {heads} heads over a batch of {starts[-1]} tokens cannot read "
                f"queries, keys and values of the shape {[rows, columns]}."
            )
        return operations.attend(product, _bias(qkv), starts, heads, dropout, spacing)

    def dense(self, tokens: Tensor, dense: Affine) -> Tensor:
        if tokens.ndim != 2 or not bfloat16.asked.get():
            return super().dense(tokens, dense)
        product = _multiply(tokens, dense).recorded()
        return product if dense.bias is None else product + dense.bias

    def dense_gated(self, tokens: Tensor, dense: Affine, activation: str) -> Tensor:
        product = _multiply(tokens, dense)
        if dense.bias is not None:
            product = Product.of(product.recorded() + dense.bias)
        return operations.gate(product, ACTIVATIONS.index(activation))

    def norm(self, tokens: Tensor, norm: Affine, *, epsilon: float) -> Tensor:
        if tokens.ndim != 2:
            return super().norm(tokens, norm, epsilon=epsilon)
        nothing_added = Product.of(paddle.zeros_like(tokens)), paddle.zeros_like(norm.weight)
        inputs = *nothing_added, tokens.contiguous(), *_scaling(norm)
        return operations.add_norm(*inputs, epsilon, 0.0)

    def dense_activation(self, tokens: Tensor, dense: Affine, activation: str) -> Tensor:
        kind = ACTIVATIONS.index(activation)
        return operations.activate(_multiply(tokens, dense), _bias(dense), kind)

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
        inputs = _multiply(tokens, dense), _bias(dense), residual.contiguous()
        return operations.add_norm(*inputs, *_scaling(norm), epsilon, dropout)

    def sum_of_squares(self, grads: Sequence[Tensor]) -> float:
        total = 0.0
        for grad in grads:
            sums = np.empty(_flat_parts(grad), np.float32)
            launch("sum_squares", len(sums), grad.contiguous(), sums)
            total += sum(sums.tolist())
        return total

    def adamw(
        self, param: Tensor, grad: Tensor, mean: Tensor, variance: Tensor, by: AdamStep
    ) -> None:
        average, pull = (param, 0.0) if by.average is None else (by.average, by.average_rate)
        tensors = param, grad.contiguous(), mean, variance, average
        shrink = 1 - by.rate * by.weight_decay
        launch("adamw", _flat_parts(param), *tensors, *_adam_numbers(by), shrink, pull)

    def adamw_rows(
        self,
        table: Tensor,
        ids: np.ndarray,
        grad: np.ndarray,
        places: np.ndarray,
        moments: Sequence[np.ndarray],
        by: AdamStep,
    ) -> None:
        """Update the rows at `ids` from those of `grad` at `places`, with no decay or average."""
        arrays = table, ids, grad, places, *moments
        launch("adamw_rows", parts(len(ids), ROWS_PER_PART), *arrays, *_adam_numbers(by))


def _adam_numbers(by: AdamStep) -> tuple[float, ...]:
    corrected = by.rate / (1 - by.beta1**by.step), (1 - by.beta2**by.step) ** -0.5
    return by.grad_scale, by.beta1, by.beta2, by.epsilon, *corrected


def _multiply(tokens: Tensor, dense: Affine) -> Product:
    if tokens.ndim != 2:
        raise PalmError(f"The fused kernels take packed tokens [N, H], not {tokens.shape}.")
    # Paddle says what is wrong with any other shapes.
    if bfloat16.asked.get() and tokens.shape[0] and tokens.shape[1:] == dense.weight.shape[:-1]:
        return bfloat16.multiply(tokens, dense.weight)
    return Product.of(paddle.matmul(tokens, dense.weight))


def _scaling(norm: Affine) -> tuple[Tensor, Tensor]:
    return norm.weight, _bias(norm)


def _bias(layer: Affine) -> Tensor:
    return paddle.zeros(layer.weight.shape[-1:]) if layer.bias is None else layer.bias


def _indices(ids: Tensor) -> np.ndarray:
    array: np.ndarray = ids.numpy()
    return array.astype(np.int64) if array.dtype.kind == "i" else array


def _flat_parts(tensor: Tensor) -> int:
    return parts(math.prod(tensor.shape), FLOATS_PER_PART)

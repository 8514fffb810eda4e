"""Every operation in plain Paddle: for accelerators, static programs, export and reference."""

import math
from collections.abc import Sequence
from functools import partial
from typing import cast

from palm.kernels import device_attention, plain_attention, plain_optimizer
from palm.kernels.interface import AdamStep, Affine, Layout, TrainingKernels
from palm.kernels.layouts import Packed, Padded
from palm.kernels.spacing import BLIND, Spacing
from palm.runtime import Tensor, nn, on_cpu, paddle
from palm.runtime.devices import half_dtype

F = nn.functional
# On small tensors, the checks around these take about as long as the operations.
_ops = paddle._C_ops


class PlainKernels(TrainingKernels):
    """Dense layers skip the padding; attention puts it back for its batched products."""

    name = "plain"

    def layout(self, mask: Tensor) -> Layout:
        return Packed(mask)

    def dropout(self, vectors: Tensor, rate: float) -> Tensor:
        if not rate:
            return vectors
        return _ops.dropout(vectors, None, rate, False, "upscale_in_train", 0, False)

    def embed(
        self,
        lookups: Sequence[tuple[Tensor, Tensor]],
        norm: Affine,
        *,
        epsilon: float,
        dropout: float,
    ) -> Tensor:
        vectors = [F.embedding(ids, table) for table, ids in lookups]
        return self.dropout(self.norm(sum(vectors[1:], vectors[0]), norm, epsilon=epsilon), dropout)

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
        rows, vectors, spacing = cast(Padded, layout), self.dense(tokens, qkv), spacing or BLIND
        drop = partial(self.dropout, rate=dropout)
        if isinstance(rows, Packed) and rows.longest:
            method = device_attention.choose(
                vectors.dtype, vectors.shape[1] // (3 * heads), spacing
            )
            if method is not None:
                return device_attention.attend(method, vectors, rows, heads, dropout, spacing)
            if spacing is BLIND:
                return plain_attention.attend_packed(vectors, rows, heads, drop)
        context = plain_attention.attend(rows.spread(vectors), rows.real, heads, spacing, drop)
        return rows.collect(context)

    def dense(self, tokens: Tensor, dense: Affine) -> Tensor:
        bias, half = dense.bias, half_dtype.get()
        if half is not None and bias is not None:
            # Where Paddle adds it apart from the product, it would bring the sum back to float32.
            bias = bias.astype(half)
        return F.linear(tokens, dense.weight, bias)

    def dense_gated(self, tokens: Tensor, dense: Affine, activation: str) -> Tensor:
        values, gates = paddle.split(self.dense(tokens, dense), 2, axis=-1)
        return self.activate(values, activation) * gates

    def activate(self, tokens: Tensor, activation: str) -> Tensor:
        if activation != "gelu_tanh":
            return getattr(F, activation)(tokens)
        # Written out, because exporters turn Paddle's approximate GELU into the exact one.
        inner = math.sqrt(2 / math.pi) * (tokens + 0.044715 * tokens * tokens * tokens)
        return 0.5 * tokens * (1.0 + paddle.tanh(inner))

    def norm(self, tokens: Tensor, norm: Affine, *, epsilon: float) -> Tensor:
        axis = len(tokens.shape) - 1
        # Paddle's CPU kernel gives the input a wrong gradient whenever the gain's is not asked for,
        # as when the gain is frozen, or in `paddle.grad`. Other devices may fall back on it.
        at_risk = norm.weight.stop_gradient or (paddle.in_dynamic_mode() and on_cpu())
        if at_risk and paddle.is_grad_enabled():
            scaled = _ops.layer_norm(tokens, None, None, epsilon, axis) * norm.weight
            return scaled if norm.bias is None else scaled + norm.bias
        return _ops.layer_norm(tokens, norm.weight, norm.bias, epsilon, axis)

    def sum_of_squares(self, grads: Sequence[Tensor]) -> Tensor | float:
        return plain_optimizer.sum_of_squares(grads)

    def divide_in_place(self, grads: Sequence[Tensor], divisor: float) -> None:
        plain_optimizer.divide_in_place(grads, divisor)

    def adamw(
        self, param: Tensor, grad: Tensor, mean: Tensor, variance: Tensor, by: AdamStep
    ) -> None:
        plain_optimizer.adamw(param, grad, mean, variance, by)


class PaddedKernels(PlainKernels):
    """The same on padded rows, which a static program can trace for any batch."""

    name = "padded"

    def layout(self, mask: Tensor) -> Layout:
        return Padded(mask)

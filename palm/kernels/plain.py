"""Every operation in plain Paddle: for GPUs, static programs and export, and as the reference."""

import math
from collections.abc import Sequence
from functools import partial
from typing import cast

from palm.kernels import plain_attention
from palm.kernels.interface import AdamStep, Affine, Layout, TrainingKernels
from palm.kernels.layouts import Packed, Padded
from palm.kernels.spacing import BLIND, Spacing
from palm.runtime import Tensor, nn, on_cpu, paddle

F = nn.functional


class PlainKernels(TrainingKernels):
    """Dense layers skip the padding; attention puts it back for its batched products."""

    name = "plain"

    def layout(self, mask: Tensor) -> Layout:
        return Packed(mask)

    def dropout(self, vectors: Tensor, rate: float) -> Tensor:
        return F.dropout(vectors, rate) if rate else vectors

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
        rows = cast(Padded, layout)
        padded, drop = rows.spread(self.dense(tokens, qkv)), partial(self.dropout, rate=dropout)
        context = plain_attention.attend(padded, rows.real, heads, spacing or BLIND, drop)
        return rows.collect(context)

    def dense(self, tokens: Tensor, dense: Affine) -> Tensor:
        return F.linear(tokens, dense.weight, dense.bias)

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
        # Paddle's CPU kernel gives the input a wrong gradient whenever the gain's is not asked for,
        # as when the gain is frozen, or in `paddle.grad`.
        at_risk = norm.weight.stop_gradient or paddle.in_dynamic_mode()
        if at_risk and paddle.is_grad_enabled() and on_cpu():
            scaled = F.layer_norm(tokens, norm.weight.shape, epsilon=epsilon) * norm.weight
            return scaled if norm.bias is None else scaled + norm.bias
        return F.layer_norm(tokens, norm.weight.shape, norm.weight, norm.bias, epsilon=epsilon)

    def squared_norm(self, grads: Sequence[Tensor]) -> float:
        with paddle.no_grad():
            squares = [grad.square().sum().astype("float64") for grad in grads]
            return float(paddle.add_n(squares).item()) if squares else 0.0

    def adamw(
        self, param: Tensor, grad: Tensor, mean: Tensor, variance: Tensor, by: AdamStep
    ) -> None:
        rate, beta1, beta2, epsilon, weight_decay, step, grad_scale, average, average_rate = by
        with paddle.no_grad():
            mean.scale_(beta1).add_(grad * (grad_scale * (1 - beta1)))
            variance.scale_(beta2).add_((grad * grad_scale).square().scale_(1 - beta2))
            spread = variance.sqrt().scale_((1 - beta2**step) ** -0.5, bias=epsilon)
            change = (mean / spread).scale_(rate / (1 - beta1**step))
            param.scale_(1 - rate * weight_decay).subtract_(change)
            if average is not None:
                average.add_((param - average).scale_(average_rate))


class PaddedKernels(PlainKernels):
    """The same on padded rows, which a static program can trace for any batch."""

    name = "padded"

    def layout(self, mask: Tensor) -> Layout:
        return Padded(mask)

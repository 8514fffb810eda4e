"""The encoder's operations as they are traced for Paddle Inference.

On a processor Paddle broadcasts, splits and transposes element by element, on one thread, but it
copies whole rows quickly. So these kernels look rows up instead, and leave the padding out.
"""

from typing import cast

from palm.kernels.interface import MASKED_SCORE, Affine, Layout
from palm.kernels.layouts import Padded
from palm.kernels.plain import PlainKernels
from palm.kernels.spacing import BLIND, Spacing
from palm.runtime import Tensor, nn, paddle


class InferenceLayout(Padded):
    """Vectors are [N, H]. All tables are made at once, as no branch sees what another made."""

    def __init__(self, mask: Tensor, heads: int) -> None:
        super().__init__(mask)
        flat, shape = self.real.flatten(), paddle.shape(mask).astype("int64")
        self.places = paddle.nonzero(flat).flatten()
        # Padding points at some real token, whose values the mask then hides.
        self.tokens = (flat.astype("int64").cumsum(0) - 1).clip(min=0).reshape(shape)

        # If each head's vector is a row: the queries, keys and values as [B, heads, T], each
        # query's row of the batch, and the context of the real tokens as [N, heads].
        each, length = paddle.arange(heads), shape[1]
        queries = (self.tokens * (3 * heads)).unsqueeze(1) + each.unsqueeze(1)
        self.qkv_rows = [queries + part * heads for part in range(3)]
        self.owners = paddle.arange(shape[0]).reshape([-1, 1, 1]).expand(paddle.shape(queries))
        first = self.places + self.places // length * (length * (heads - 1))
        self.context_rows = first.unsqueeze(1) + each * length
        self.hidden = (1.0 - self.real.astype("float32")) * MASKED_SCORE

    def pack(self, ids: Tensor) -> Tensor:
        return paddle.gather(ids.flatten(), self.places)

    def unpack(self, tokens: Tensor) -> Tensor:
        return super().unpack(self.spread(tokens))

    def spread(self, tokens: Tensor) -> Tensor:
        return _rows_at(self.tokens, tokens)

    def collect(self, padded: Tensor) -> Tensor:
        return _rows_at(self.places, padded.flatten(0, 1))


class InferenceKernels(PlainKernels):
    """For an encoder with so many attention `heads`. A graph only answers, so it has no dropout."""

    name = "inference"
    traceable = True

    def __init__(self, heads: int) -> None:
        self.heads = heads

    def layout(self, mask: Tensor) -> Layout:
        return InferenceLayout(mask, self.heads)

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
        if heads != self.heads or spacing not in (None, BLIND):
            return super().attend(tokens, qkv, layout, heads=heads, dropout=0.0, spacing=spacing)
        batch, width = cast(InferenceLayout, layout), qkv.weight.shape[1] // 3
        size = width // heads
        rows = self.dense(tokens, qkv).reshape([-1, size])
        query, key, value = [_rows_at(indices, rows) for indices in batch.qkv_rows]
        scores = paddle.matmul(query * size**-0.5, key, transpose_y=True)
        weights = nn.functional.softmax(scores + _rows_at(batch.owners, batch.hidden))
        context = paddle.matmul(weights, value).reshape([-1, size])
        return _rows_at(batch.context_rows, context).reshape([-1, width])

    def dense(self, tokens: Tensor, dense: Affine) -> Tensor:
        return _dense(tokens, dense.weight, dense.bias)

    def dense_activation(self, tokens: Tensor, dense: Affine, activation: str) -> Tensor:
        """Paddle's GELU makes six passes over the widest vectors, and this one three."""
        if activation != "gelu" or dense.bias is None:
            return super().dense_activation(tokens, dense, activation)
        root = 0.5**0.5
        scaled = _dense(tokens * root, dense.weight, dense.bias * root)
        return paddle.scale(paddle.erf(scaled), root, root) * scaled


def _dense(tokens: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Paddle Inference's own dense layer, which adds the bias on every thread."""
    return paddle._C_ops.fc(tokens, weight, bias, 1, "", False)


def _rows_at(indices: Tensor, table: Tensor) -> Tensor:
    """`nn.functional.embedding` refuses a table whose length is not known yet."""
    return paddle._C_ops.embedding(indices, table, -1, False)

"""Attention over padded rows in plain Paddle, for lengths that may be unknown until it runs."""

from collections.abc import Callable

from palm.kernels.interface import MASKED_SCORE
from palm.kernels.layouts import Packed
from palm.kernels.spacing import Spacing
from palm.runtime import Tensor, nn, paddle


def attend(
    qkv: Tensor, real: Tensor, heads: int, spacing: Spacing, drop: Callable[[Tensor], Tensor]
) -> Tensor:
    """The context [B, T, H] of `qkv` [B, T, 3H], where `real` [B, T] is false at the padding."""
    width = qkv.shape[-1] // 3
    size = width // heads
    query, key, value = [part.reshape([0, 0, heads, size]) for part in paddle.split(qkv, 3, -1)]
    hidden = (1.0 - real.astype(qkv.dtype)) * MASKED_SCORE
    length = paddle.shape(real)[1].astype("int64")
    asking = seen = paddle.arange(length)
    if spacing.rotary_base:
        query, key = rotate(query, key, seen, spacing)
    if spacing.reach:
        asking, seen = _stretches(length, spacing.reach)
        query, key, value = _pick(query, asking), _pick(key, seen), _pick(value, seen)
        hidden = _pick(hidden, seen)

    query, key, value = _swap(query), _swap(key), _swap(value)
    scores = paddle.matmul(query * size**-0.5, key, transpose_y=True)
    scores = scores + hidden.unsqueeze(-2).unsqueeze(-2)
    if spacing.reach or spacing.bias is not None:
        scores = _heed_distance(scores, asking.unsqueeze(-1) - seen.unsqueeze(-2), spacing)
    context = _swap(paddle.matmul(drop(nn.functional.softmax(scores)), value))
    if spacing.reach:
        context = paddle.gather(context.flatten(1, 2), paddle.arange(length), axis=1)
    return context.reshape([0, 0, width])


def attend_packed(
    qkv: Tensor, rows: Packed, heads: int, drop: Callable[[Tensor], Tensor]
) -> Tensor:
    """The context [N, H] of `qkv` [N, 3H], blind to distance, in half the calls of `attend`."""
    size = qkv.shape[1] // (3 * heads)
    query, key, value = rows.spread(qkv, [3, heads, size]).transpose([2, 0, 3, 1, 4]).unbind()
    scores = paddle.matmul(query * size**-0.5, key, transpose_y=True) + rows.hidden(qkv.dtype)
    context = paddle.matmul(drop(nn.functional.softmax(scores)), value)
    return rows.collect(context.transpose([0, 2, 1, 3])).flatten(1)


def rotate(query: Tensor, key: Tensor, places: Tensor, spacing: Spacing) -> tuple[Tensor, Tensor]:
    """Rotary positions for vectors [..., T, heads, size] at `places` [T]."""
    frequencies = paddle.to_tensor(spacing.frequencies(query.shape[-1]))
    angles = places.astype("float32").reshape([-1, 1, 1]) * frequencies
    # Rounded only afterwards: at 512 tokens, bfloat16 would miss an angle by a radian.
    cos, sin = angles.cos().astype(query.dtype), angles.sin().astype(query.dtype)
    return _turn(query, cos, sin), _turn(key, cos, sin)


def _stretches(length: Tensor, reach: int) -> tuple[Tensor, Tensor]:
    """A row cut into stretches of queries [S, Q], and the places [S, K] that each may see.

    Q is at most `reach` and K at most three times that, so the cost grows as the row does.
    """
    count = (length + (reach - 1)) // reach
    each, span = (length + count - 1) // count, length.clip(max=3 * reach)
    firsts = (paddle.arange(count) * each).unsqueeze(1)
    lowest = paddle.minimum((firsts - reach).clip(min=0), length - span)
    return paddle.minimum(firsts + paddle.arange(each), length - 1), lowest + paddle.arange(span)


def _pick(rows: Tensor, places: Tensor) -> Tensor:
    picked = paddle.gather(rows, places.flatten(), axis=1)
    return picked.reshape([paddle.shape(rows)[0], paddle.shape(places)[0], -1, *rows.shape[2:]])


def _swap(vectors: Tensor) -> Tensor:
    """Tokens and heads change places."""
    last = vectors.ndim - 1
    return vectors.transpose([*range(last - 2), last - 1, last - 2, last])


def _turn(vectors: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    x, y = paddle.split(vectors, 2, axis=-1)
    return paddle.concat([x * cos - y * sin, y * cos + x * sin], axis=-1)


def _heed_distance(scores: Tensor, distances: Tensor, spacing: Spacing) -> Tensor:
    bias = spacing.bias
    if bias is not None:
        by_distance = paddle.gather(bias.table, paddle.to_tensor(bias.buckets))
        places = distances.clip(-bias.farthest, bias.farthest) + bias.farthest
        scores = scores + paddle.moveaxis(nn.functional.embedding(places, by_distance), -1, -3)
    if spacing.reach:
        beyond = (distances.abs() > spacing.reach).astype(scores.dtype)
        scores = scores + beyond.unsqueeze(-3) * MASKED_SCORE
    return scores

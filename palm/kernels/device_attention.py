"""Attention by an accelerator's own kernels, which never hold a score for each pair of tokens.

Which kernels a device has depends on its card, Paddle's build, the dtype and the head size. So each
is first tried on a few tokens beside the plain attention, and is used only if it agrees.
"""

import logging
import math
from collections.abc import Callable
from functools import cache

import numpy as np

from palm.kernels import plain_attention
from palm.kernels.interface import MASKED_SCORE
from palm.kernels.layouts import Packed
from palm.kernels.spacing import BLIND, Spacing
from palm.runtime import Tensor, nn, on_cpu, paddle
from palm.runtime.devices import full_precision, keeping_generators
from palm.runtime.transfers import to_device

log = logging.getLogger(__name__)

Method = Callable[[Tensor, Tensor, Tensor, Packed, float], Tensor]
"""From queries, keys and values [N, heads, size] and a dropout rate to the context, as shaped."""

_ALIGNMENT, _LARGEST_FLASH_HEAD = 8, 256
_TOLERANCE = 0.05
"""Of the largest value. bfloat16 rounds by 0.004; a kernel that read padding would be far off."""


def choose(dtype: paddle.dtype, head_size: int, spacing: Spacing = BLIND) -> Method | None:
    """None if only the plain attention will do. No such kernel has a window or a learnt bias."""
    if on_cpu() or spacing.reach or spacing.bias is not None:
        return None
    return _first_that_works(dtype, head_size, paddle.get_device())


def attend(
    method: Method, qkv: Tensor, layout: Packed, heads: int, dropout: float, spacing: Spacing
) -> Tensor:
    """The context [N, H] of `qkv` [N, 3H]."""
    query, key, value = qkv.reshape([0, 3, heads, -1]).unbind(1)
    if spacing.rotary_base:
        query, key = plain_attention.rotate(query, key, layout.columns, spacing)
    return method(query, key, value, layout, dropout).flatten(1)


def unpadded_flash(query: Tensor, key: Tensor, value: Tensor, rows: Packed, rate: float) -> Tensor:
    bounds = rows.starts, rows.starts, rows.longest, rows.longest
    scale = query.shape[-1] ** -0.5
    return nn.functional.flash_attention.flash_attn_unpadded(
        query, key, value, *bounds, scale, dropout=rate
    )[0]


def scaled_dot_product(
    query: Tensor, key: Tensor, value: Tensor, rows: Packed, rate: float
) -> Tensor:
    """Paddle's memory-efficient kernel takes no mask smaller than the scores themselves.

    So each head gets a few more dimensions, whose product is very low where the key is padding.
    """
    query, key, value = map(rows.spread, (query, key, value))
    size = query.shape[-1]
    extra = _ALIGNMENT - size % _ALIGNMENT
    ones = paddle.ones([*query.shape[:-1], extra], query.dtype)
    hidden = ones * (~rows.real).astype(query.dtype).unsqueeze([2, 3]) * (MASKED_SCORE / extra)
    context = nn.functional.scaled_dot_product_attention(
        paddle.concat([query * math.sqrt(1 + extra / size), ones], axis=-1),
        paddle.concat([key, hidden], axis=-1),
        paddle.concat([value, ones], axis=-1),
        dropout_p=rate,
    )
    return rows.collect(context[..., :size])


@cache
def _first_that_works(dtype: paddle.dtype, head_size: int, device: str) -> Method | None:
    is_half = dtype in (paddle.float16, paddle.bfloat16)
    fits_flash = is_half and head_size % _ALIGNMENT == 0 and head_size <= _LARGEST_FLASH_HEAD
    for method in [unpadded_flash] * fits_flash + [scaled_dot_product]:
        try:
            backends = nn.attention.SDPBackend
            # Its third backend computes as the plain attention does.
            fused = [backends.FLASH_ATTENTION, backends.EFFICIENT_ATTENTION]
            with nn.attention.sdpa_kernel(fused), keeping_generators(), full_precision():
                if _agrees(method, dtype, head_size):
                    return method
        except Exception as error:  # C++ errors arrive as any of the built-in kinds.
            log.debug("%s cannot run %s: %s", device, method.__name__, error)
    return None


@paddle.enable_grad()
def _agrees(method: Method, dtype: paddle.dtype, head_size: int) -> bool:
    """In the context and the gradient, on rows of several lengths, and with dropout."""
    heads, draw = 2, np.random.default_rng(0)
    rows = Packed(to_device((np.arange(19) < np.array([[19], [2], [11]])).astype(np.int64)))
    qkv, weights = (
        paddle.to_tensor(draw.normal(size=(32, parts * heads * head_size)), "float32")
        for parts in (3, 1)
    )
    qkv.stop_gradient = False

    def with_gradient(context: Tensor) -> list[np.ndarray]:
        context = context.astype("float32")
        return [context.numpy(), paddle.grad((context * weights).sum(), qkv)[0].numpy()]

    plain = plain_attention.attend(rows.spread(qkv), rows.real, heads, BLIND, lambda kept: kept)
    own, dropped = (
        with_gradient(attend(method, qkv.astype(dtype), rows, heads, rate, BLIND))
        for rate in (0.0, 0.5)
    )
    # The context is linear in the values, so these two are equal if both passes drop the same.
    forwards = (dropped[0] * weights.numpy()).sum(axis=0)
    backwards = (dropped[1] * qkv.numpy()).sum(axis=0)[-len(forwards) :]
    return (
        all(map(_is_near, own, with_gradient(rows.collect(plain))))
        and all(np.isfinite(values).all() for values in dropped)
        and not _is_near(dropped[0], own[0])
        and _is_near(backwards, forwards)
    )


def _is_near(ours: np.ndarray, right: np.ndarray) -> bool:
    return bool(np.abs(ours - right).max() <= _TOLERANCE * np.abs(right).max())

"""Losses for heads, built in or not. Each skips what has no label and gives a sum and a count."""

import numpy as np

from palm.attrs import IGNORE
from palm.heads.head import Loss
from palm.runtime import Tensor, nn, paddle

F = nn.functional


def sum_where(losses: Tensor, present: Tensor) -> Loss:
    """The finite `losses` that `present`, of the same shape, marks as true or gives a weight."""
    weights = present.astype("float32")
    return Loss((losses * weights).sum(), weights.sum())


def count_labels(labels: np.ndarray) -> float:
    """Those that are neither IGNORE nor NaN."""
    return float(
        np.count_nonzero(labels != IGNORE if labels.dtype.kind == "i" else labels == labels)
    )


def cross_entropy(
    logits: Tensor, labels: Tensor, *, weights: Tensor | None = None, smoothing: float = 0.0
) -> Loss:
    """For `logits` [..., classes] and integer `labels` [...], which may be IGNORE.

    With `weights` [classes], each label's loss and its part of the count are its class's weight.
    """
    logits = logits.astype("float32")
    present = (labels != IGNORE).astype("float32")
    # What `F.cross_entropy` calls, without the four further calls whose results it drops.
    column = labels if labels.ndim == logits.ndim else labels.unsqueeze(-1)
    _, losses = paddle._C_ops.cross_entropy_with_softmax(
        logits, column, False, True, True, IGNORE, -1
    )
    if weights is None and not smoothing:
        return Loss(losses.sum(), present.sum())
    losses = losses.reshape([-1])
    if smoothing:
        uniform = -F.log_softmax(logits).mean(axis=-1).reshape([-1])
        losses = (1 - smoothing) * losses + smoothing * uniform
    present = present.reshape([-1])
    if weights is not None:
        present = present * paddle.gather(weights, labels.reshape([-1]).clip(min=0))
    return sum_where(losses, present)


def binary_cross_entropy(logits: Tensor, labels: Tensor) -> Loss:
    """For `logits` and float `labels` [rows, k], which may be NaN.

    The count is of rows, so that a row weighs as much as in a softmax head, however large k is.
    """
    present, labels = _without_nan(labels)
    losses = F.binary_cross_entropy_with_logits(logits.astype("float32"), labels, reduction="none")
    return Loss((losses * present).sum(), present.max(axis=-1).sum())


def squared_error(values: Tensor, labels: Tensor) -> Loss:
    """For `values` and float `labels` of one shape, which may be NaN."""
    present, labels = _without_nan(labels)
    return sum_where((values.astype("float32") - labels).square(), present)


def _without_nan(labels: Tensor) -> tuple[Tensor, Tensor]:
    # NaN goes before any arithmetic: multiplying it by 0 afterwards leaves it in the gradients.
    present = labels == labels
    return present.astype("float32"), paddle.where(present, labels, paddle.zeros_like(labels))

"""The loss of a linear-chain conditional random field."""

import numpy as np

from palm.attrs import IGNORE
from palm.heads.head import Loss
from palm.runtime import Tensor, on_cpu, paddle
from palm.runtime.devices import full_precision
from palm.runtime.transfers import on_host

_FEW_TAGS, _MOST_MATRIX_ENTRIES = 16, 1 << 26


def crf_loss(logits: Tensor, transitions: Tensor, labels: Tensor) -> Loss:
    """The negative log-likelihood of each window's tags, and the number of words.

    The chain links the positions of `labels` [B, T] that are not IGNORE. `transitions` is
    [from, to]. There are no start and end scores, as a window need not start or end its row.
    """
    # Near convergence the gradient is a small difference of sums, which half precision loses.
    with full_precision():
        return _loss(logits.astype("float32"), transitions.astype("float32"), labels)


def _loss(logits: Tensor, transitions: Tensor, labels: Tensor) -> Loss:
    scores, tags = _words_alone(logits, on_host(labels))
    present = (tags != IGNORE).astype("float32")
    tags = tags.clip(min=0)

    # Shifted to at most 0, so that exp cannot overflow. The shifts cancel between the two terms.
    scores = scores - scores.max(axis=-1, keepdim=True).detach()
    transitions = transitions - transitions.max().detach()
    emitted = paddle.take_along_axis(scores, tags.unsqueeze(-1), axis=-1, broadcast=False)
    steps = (tags[:-1] * transitions.shape[0] + tags[1:]).reshape([-1])
    moved = paddle.gather(transitions.reshape([-1]), steps) * present[1:].reshape([-1])
    gold = (emitted.squeeze(-1) * present).sum() + moved.sum()
    log_partition = _by_halving if _can_halve(*scores.shape) else _word_by_word
    return Loss(log_partition(scores, transitions, present) - gold, present.sum())


def _words_alone(logits: Tensor, labels: np.ndarray) -> tuple[Tensor, Tensor]:
    """Scores [W, B, C] and tags [W, B] with the labelled positions first, for a shorter chain."""
    (rows, length), skipped = labels.shape, labels == IGNORE
    words = max(length - skipped.sum(axis=1).min(), 2)
    order = np.argsort(skipped, axis=1, kind="stable")[:, :words]
    places = order.T + np.arange(rows) * length
    scores = paddle.gather(logits.flatten(0, 1), paddle.to_tensor(places.ravel()))
    return scores.reshape([*places.shape, -1]), paddle.to_tensor(labels.ravel()[places])


def _can_halve(words: int, rows: int, tags: int) -> bool:
    """Halving saves calls, which an accelerator waits for, but does `tags` times the arithmetic."""
    fits = words * rows * tags * tags <= _MOST_MATRIX_ENTRIES
    return words > 1 and fits and (tags <= _FEW_TAGS or not on_cpu())


def _by_halving(scores: Tensor, transitions: Tensor, present: Tensor) -> Tensor:
    """The log of the total over all paths, as a product of a matrix [from, to] for each word.

    All neighbours are multiplied at once, so 512 words take nine rounds.
    """
    emissions, there = scores.exp(), present[1:].unsqueeze([2, 3])
    stay = paddle.eye(scores.shape[-1], dtype="float32")
    steps = (emissions[1:].unsqueeze(2) * there) * transitions.exp() + stay * (1 - there)
    logs = []
    while len(steps) > 1:
        if len(steps) % 2:
            steps = paddle.concat([steps, stay.expand([1, *steps.shape[1:]])])
        steps = paddle.matmul(*steps.reshape([-1, 2, *steps.shape[1:]]).unbind(1))
        largest = steps.detach().max(axis=[2, 3], keepdim=True)
        steps = steps / largest
        logs.append(largest.log().sum())
    totals = (emissions[0] * steps[0].sum(axis=-1)).sum(axis=-1)
    return sum(logs, (totals.log() * present[0]).sum())


def _word_by_word(scores: Tensor, transitions: Tensor, present: Tensor) -> Tensor:
    """The same by forward-backward with a matrix product per word.

    The loops run on constants, which spares autograd a graph of every word. They give the
    marginals, which are the gradient, and terms of value 0 hand it to autograd.
    """
    emissions, moves = scores.detach().exp(), transitions.detach().exp()
    present = present.unsqueeze(-1)
    reached = _forwards(emissions, moves)
    totals = (reached * emissions).sum(axis=-1, keepdim=True)
    scaled = emissions * (present / totals)
    ahead = scaled * _backwards(scaled, moves, 1 - present)
    before, after = (reached * scaled)[:-1].flatten(0, 1), ahead[1:].flatten(0, 1)
    pairs = moves * paddle.matmul(before, after, transpose_x=True)
    return (
        (totals.log() * present).sum()
        + (reached * ahead * (scores - scores.detach())).sum()
        + (pairs * (transitions - transitions.detach())).sum()
    )


def _forwards(emissions: Tensor, moves: Tensor) -> Tensor:
    """For each word and tag, the weight of the paths that lead to it, rescaled at each word."""
    reached = paddle.ones_like(emissions)
    for word in range(len(emissions) - 1):
        weights = reached[word] * emissions[word]
        reached[word + 1] = paddle.matmul(weights / weights.sum(axis=-1, keepdim=True), moves)
    return reached


def _backwards(scaled: Tensor, moves: Tensor, absent: Tensor) -> Tensor:
    """For each word and tag, the weight of the paths that go on from it: 1 at a row's end."""
    onward = paddle.ones_like(scaled)
    last = len(scaled) - 1
    for step in range(last):
        word = last - step
        weights = paddle.matmul(scaled[word] * onward[word], moves, transpose_y=True)
        onward[word - 1] = weights + absent[word]
    return onward

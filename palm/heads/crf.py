"""The loss of a linear-chain conditional random field."""

from palm.attrs import IGNORE
from palm.heads.head import Loss
from palm.runtime import Tensor, paddle


def crf_loss(logits: Tensor, transitions: Tensor, labels: Tensor) -> Loss:
    """The negative log-likelihood of each window's tags, and the number of words.

    The chain links the positions of `labels` [B, T] that are not IGNORE. `transitions` is
    [from, to]. There are no start and end scores, as a window need not start or end its row.
    """
    # Near convergence the gradient is a small difference of sums, which half precision loses.
    with paddle.amp.auto_cast(enable=False):
        return _loss(logits.astype("float32"), transitions.astype("float32"), labels)


def _loss(logits: Tensor, transitions: Tensor, labels: Tensor) -> Loss:
    scores, tags = _words_alone(logits, labels)
    present = (tags != IGNORE).astype("float32")
    tags = tags.clip(min=0)

    # Shifted to at most 0, so that exp cannot overflow. The shifts cancel between the two terms.
    scores = scores - scores.max(axis=-1, keepdim=True).detach()
    transitions = transitions - transitions.max().detach()
    emitted = paddle.take_along_axis(scores, tags.unsqueeze(-1), axis=-1, broadcast=False)
    steps = (tags[:-1] * transitions.shape[0] + tags[1:]).reshape([-1])
    moved = paddle.gather(transitions.reshape([-1]), steps) * present[1:].reshape([-1])
    gold = (emitted.squeeze(-1) * present).sum() + moved.sum()
    return Loss(_log_partition(scores, transitions, present) - gold, present.sum())


def _words_alone(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Scores [W, B, C] and tags [W, B] with the labelled positions first, for a shorter loop."""
    rows, length = paddle.shape(labels)[0], paddle.shape(labels)[1]
    skipped = (labels == IGNORE).astype("int64")
    order = paddle.argsort(paddle.arange(length) + skipped * length, axis=1)
    words = (length - skipped.sum(axis=1).min()).clip(min=2)
    order = paddle.slice(order, [1], [0], [words]).transpose([1, 0])
    places = (order + paddle.arange(rows) * length).reshape([-1])
    count = logits.shape[-1]
    scores = paddle.gather(logits.reshape([-1, count]), places).reshape([-1, rows, count])
    return scores, paddle.gather(labels.reshape([-1]), places).reshape([-1, rows])


def _log_partition(scores: Tensor, transitions: Tensor, present: Tensor) -> Tensor:
    """The log of the total over all paths, by forward-backward with a matrix product per word.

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

"""The loss of a linear-chain conditional random field."""

from palm.attrs import IGNORE
from palm.heads.head import Loss
from palm.runtime import Tensor, paddle


def crf_loss(logits: Tensor, transitions: Tensor, labels: Tensor) -> Loss:
    """The negative log-likelihood of each window's tags, and the number of words.

    The chain links the positions of `labels` [B, T] that are not IGNORE. `transitions` is
    [from, to]. There are no start and end scores, as a window need not start or end its row.
    """
    scores, tags = _words_alone(logits.astype("float32"), labels)
    transitions = transitions.astype("float32")
    present = (tags != IGNORE).astype("float32")
    tags = tags.clip(min=0)

    # Shifted to at most 0, so that exp cannot overflow. The shifts cancel between the two terms.
    scores = scores - scores.max(axis=-1, keepdim=True).detach()
    transitions = transitions - transitions.max().detach()
    emitted = paddle.take_along_axis(scores, tags.unsqueeze(-1), axis=-1, broadcast=False)
    steps = (tags[:-1] * transitions.shape[0] + tags[1:]).reshape([-1])
    moved = paddle.gather(transitions.reshape([-1]), steps) * present[1:].reshape([-1])
    gold = (emitted.squeeze(-1) * present).sum() + moved.sum()
    return Loss(_log_partition(scores.exp(), transitions.exp(), present) - gold, present.sum())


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


def _log_partition(emissions: Tensor, moves: Tensor, present: Tensor) -> Tensor:
    """The forward algorithm on probabilities: a matrix product per word, rescaled to sum to 1."""
    reached = paddle.ones_like(emissions[0])
    totals = paddle.zeros_like(present[0])
    for word in range(paddle.shape(emissions)[0]):
        weights = reached * emissions[word]
        total = weights.sum(axis=-1, keepdim=True)
        totals = totals + total.squeeze(-1).log() * present[word]
        reached = paddle.matmul(weights / total, moves)
    return totals.sum()

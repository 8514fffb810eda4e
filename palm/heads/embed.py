"""A text as a unit vector, near those of the texts that it belongs with."""

from typing import Any

import numpy as np

from palm.attrs import IGNORE, Arrays
from palm.backbones.backbone import Backbone, Tensors
from palm.config.section import Positive, Share
from palm.errors import PalmError
from palm.heads.head import Head, Loss
from palm.heads.layers import assign, check_target, unit
from palm.heads.losses import count_labels, cross_entropy, sum_where
from palm.heads.stack import Stack
from palm.runtime import Tensor, nn, paddle
from palm.targets import Target, Vectors
from palm.targets.options import check_number

_RULED_OUT = 1e4
"""Taken from a logit, so that it counts for nothing."""


class Embed(Head):
    """The pooled vector at length 1, so that it starts as good as the encoder is.

    Args:
        temperature: What cosines are divided by in the loss. A higher one draws harder on texts
            that are already in the right order.
    """

    target: Vectors
    target_type = "embed"
    label_axes = {"centres": (0,)}
    usual_rate, usual_passes = 0.5, 0.5

    def __init__(
        self,
        target: Target | str | None = None,
        *,
        temperature: Positive = 0.1,
        dropout: Share = 0.0,
        **options: Any,
    ) -> None:
        target = target if isinstance(target, Target) else Vectors(target)
        super().__init__(target, dropout=dropout, **options)
        check_target(self, Vectors)
        self.temperature = check_number(
            "temperature", temperature, "a number from 0.001 up", lambda value: value >= 1e-3
        )

    @property
    def compares_rows(self) -> bool:
        return self.target.kind != "classes"

    @property
    def starts_from_rows(self) -> bool:
        return self.target.kind == "classes"

    def build(self, backbone: Backbone) -> None:
        # A batch seldom holds two texts of one class, so each is drawn to its class's centre.
        if self.target.labels:
            shape = [len(self.target.labels), backbone.pooled_size]
            spread = nn.initializer.Normal(std=backbone.pooled_size**-0.5)
            self.centres = self.create_parameter(shape, default_initializer=spread)

    def start(self, vectors: np.ndarray, labels: np.ndarray) -> None:
        centres, sums = self.centres.numpy().copy(), np.zeros(self.centres.shape, np.float32)
        np.add.at(sums, labels, unit(paddle.to_tensor(vectors)).numpy())
        centres[labels] = unit(paddle.to_tensor(sums)).numpy()[labels]
        assign(self.centres, centres)

    def forward(self, inputs: Tensors) -> dict[str, Tensor]:
        return {"vectors": unit(self.dropout(inputs["pooled"]).astype("float32"))}

    def as_stack(self) -> Stack:
        return Stack("pooled", unit=True)

    def loss_counts(self, labels: Arrays) -> float:
        if "labels" in labels:
            return count_labels(labels["labels"])
        return count_labels(labels["scores" if "scores" in labels else "identities"].ravel()[::2])

    def loss(self, outputs: Tensors, labels: Tensors) -> Loss:
        vectors = outputs["vectors"]
        if "labels" in labels:
            if not self.target.labels:
                raise PalmError("An embed head of classes shares one of pairs. Swap the two.")
            return cross_entropy(self._logits(vectors, unit(self.centres)), labels["labels"])
        # A pair's second text comes right after its first.
        first, second = vectors.reshape([-1, 2, vectors.shape[-1]]).unbind(1)
        if "scores" in labels:
            cosines = (first * second).sum(axis=-1)
            return _order_loss(cosines / self.temperature, labels["scores"].reshape([-1, 2])[:, 0])
        identities = labels["identities"].reshape([-1, 2]).unbind(1)
        return _partner_loss(self._logits(first, second), *identities)

    def _logits(self, vectors: Tensor, others: Tensor) -> Tensor:
        cosines = paddle.matmul(vectors, others, transpose_y=True)
        return cosines.astype("float32") / self.temperature


def _order_loss(logits: Tensor, scores: Tensor) -> Loss:
    """Each pair must be nearer than every pair that has a lower score, whatever their scale."""
    lower = (scores.unsqueeze(0) < scores.unsqueeze(1)).astype("float32")
    excess = logits.unsqueeze(0) - logits.unsqueeze(1) - _RULED_OUT * (1 - lower)
    itself = paddle.zeros_like(logits).unsqueeze(1)
    return sum_where(paddle.logsumexp(paddle.concat([itself, excess], 1), 1), scores == scores)


def _partner_loss(logits: Tensor, first: Tensor, second: Tensor) -> Loss:
    """Each text must pick its partner from the other side of the batch.

    A text is no rival if it is the same text, or if any row pairs the two, in either order.
    """

    def same(these: Tensor, those: Tensor) -> Tensor:
        return (these.unsqueeze(1) == those.unsqueeze(0)).astype("float32")

    across = same(first, second)
    paired = same(first, first) @ same(second, second) + across @ across
    places = paddle.ones_like(first).cumsum(0)
    own = same(places, places)
    rivals = logits - _RULED_OUT * (paired + across).clip(max=1) * (1 - own)
    both_ways = paddle.logsumexp(rivals, 0) + paddle.logsumexp(rivals, 1)
    return sum_where(both_ways / 2 - (logits * own).sum(axis=1), first != IGNORE)

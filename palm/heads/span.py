"""Where an answer starts and ends in a passage."""

from pathlib import Path
from typing import Any

from palm.attrs import TOKEN_IDS, Arrays
from palm.backbones.backbone import Backbone, Tensors
from palm.heads.head import Head, Loss
from palm.heads.init_from import fetch_head
from palm.heads.layers import TOKEN_VECTORS, check_target, dense
from palm.heads.losses import count_labels, cross_entropy
from palm.heads.stack import Dense, Stack
from palm.runtime import Tensor, paddle
from palm.targets import Answers, Target

PADDING_LOGIT = -1e4
"""Low enough to vanish in a softmax, and finite in half precision."""


class Span(Head):
    """Two logits for every token.

    Args:
        init_from: A model fine-tuned for question answering, whose head this one starts from.
    """

    target_type = "span"
    inputs = {**TOKEN_VECTORS, "mask": TOKEN_IDS}
    _unsaved = ("init_from",)

    def __init__(
        self,
        target: Target | str = "answers",
        *,
        init_from: str | Path | None = None,
        **options: Any,
    ) -> None:
        super().__init__(target, **options)
        check_target(self, Answers)
        self._start = fetch_head(init_from, "span") if init_from else None

    def build(self, backbone: Backbone) -> None:
        self.output = dense(backbone.hidden_size, 2, self._start.output if self._start else None)

    def forward(self, inputs: Tensors) -> dict[str, Tensor]:
        logits = self.output(self.dropout(inputs["tokens"]))
        real = inputs["mask"].astype(logits.dtype).unsqueeze(-1)
        starts, ends = paddle.unbind(logits * real + (1 - real) * PADDING_LOGIT, axis=2)
        return {"start_logits": starts, "end_logits": ends}

    def as_stack(self) -> Stack:
        return Stack("tokens", (Dense.of(self.output),))

    def loss_counts(self, labels: Arrays) -> float:
        return count_labels(labels["starts"])

    def loss(self, outputs: Tensors, labels: Tensors) -> Loss:
        starts = cross_entropy(outputs["start_logits"], labels["starts"])
        ends = cross_entropy(outputs["end_logits"], labels["ends"])
        return Loss((starts.sum + ends.sum) / 2, starts.count)

"""Ordinal regression, for labels with an order: one to five stars, or low, medium and high."""

from collections.abc import Mapping

import paddle
from paddle import Tensor, nn

import palm


class Ordinal(palm.Head):
    """A text gets one score, and the log-odds of each grade over the one below is score - cut."""

    target_type = "classify"
    target: palm.Classes

    def build(self, backbone: palm.Backbone) -> None:
        steps = len(self.target.labels) - 1
        evenly = nn.initializer.Assign([step - (steps - 1) / 2 for step in range(steps)])
        self.score = nn.Linear(backbone.hidden_size, 1)
        self.cuts = self.create_parameter([steps], default_initializer=evenly)

    def forward(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        score = self.score(self.dropout(inputs["pooled"]))
        rises = paddle.concat([paddle.zeros_like(score), score - self.cuts], axis=1)
        return {"logits": rises.cumsum(axis=1)}

    def loss(self, outputs: Mapping[str, Tensor], labels: Mapping[str, Tensor]) -> palm.Loss:
        return palm.cross_entropy(outputs["logits"], labels["labels"])

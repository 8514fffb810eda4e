"""Any number of labels for a text."""

from typing import Any

import numpy as np

from palm.backbones.backbone import Backbone, Tensors
from palm.heads.head import Head, Loss
from palm.heads.layers import assign, check_target, dense
from palm.heads.losses import binary_cross_entropy
from palm.runtime import Tensor
from palm.targets import LabelSets, Target


class MultiLabel(Head):
    """A yes or no for each label, from the pooled vector."""

    target_type = "multilabel"
    target: LabelSets

    def __init__(self, target: Target | str = "label", **options: Any) -> None:
        super().__init__(target, **options)
        check_target(self, LabelSets)

    def build(self, backbone: Backbone) -> None:
        self.output = dense(backbone.hidden_size, len(self.target.labels))
        # Each label starts at its own odds, or the first updates only teach that most are absent.
        seen = np.array([self.target.counts[name] for name in self.target.labels])
        assign(self.output.bias, np.log((seen + 1) / (self.target.rows - seen + 1)))

    def forward(self, inputs: Tensors) -> dict[str, Tensor]:
        return {"logits": self.output(self.dropout(inputs["pooled"]))}

    def loss(self, outputs: Tensors, labels: Tensors) -> Loss:
        return binary_cross_entropy(outputs["logits"], labels["labels"])

"""One number for a text or a pair."""

from typing import Any

from palm.attrs import Arrays
from palm.backbones.backbone import Backbone, Tensors
from palm.heads.cosine import CosineHead
from palm.heads.head import Loss
from palm.heads.layers import check_target, dense
from palm.heads.losses import count_labels, squared_error
from palm.runtime import Tensor
from palm.targets import Target, Values


class Regress(CosineHead):
    """Learns the standardised value from the pooled vector; the target scales it back."""

    target_type = "regress"

    def __init__(self, target: Target | str = "label", **options: Any) -> None:
        super().__init__(target, **options)
        check_target(self, Values)

    @property
    def is_linear(self) -> bool:
        return self.has_built_in_layers

    def build(self, backbone: Backbone) -> None:
        self.output = dense(self._input_size(backbone.pooled_size), 1)
        self._add_cosine()

    def forward(self, inputs: Tensors) -> dict[str, Tensor]:
        if self.target.bi_encoder:
            return self._vector_outputs(inputs)
        return {"values": self._logits(inputs).squeeze(-1)}

    def loss_counts(self, labels: Arrays) -> float:
        return count_labels(labels["labels"])

    def loss(self, outputs: Tensors, labels: Tensors) -> Loss:
        return squared_error(outputs["values"], labels["labels"])

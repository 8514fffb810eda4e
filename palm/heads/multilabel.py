"""Any number of labels for a text."""

from pathlib import Path
from typing import Any

import numpy as np

from palm.attrs import Arrays
from palm.backbones.backbone import Backbone, Tensors
from palm.heads.head import Head, Loss, Sample, Start
from palm.heads.init_from import fetch_labelled_head
from palm.heads.label_names import add_names
from palm.heads.layers import (
    ACTIVATIONS,
    LABEL_AXES,
    TOKEN_VECTORS,
    assign,
    check_activation,
    check_target,
    dense,
    merged,
)
from palm.heads.losses import binary_cross_entropy
from palm.heads.stack import Dense, Stack
from palm.runtime import Tensor
from palm.targets import LabelSets, Target

_NAME_LOGIT = 14.0


class MultiLabel(Head):
    """A yes or no for each label, from the pooled vector.

    Args:
        init_from: A fine-tuned model, whose head and labels this one starts with.
        activation: As for `Classify`. `init_from` sets it.
    """

    target_type = "multilabel"
    target: LabelSets
    _unsaved = ("init_from",)
    label_axes = LABEL_AXES

    def __init__(
        self,
        target: Target | str = "label",
        *,
        init_from: str | Path | None = None,
        activation: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(target, **options)
        check_target(self, LabelSets)
        start = fetch_labelled_head(init_from, "multilabel", self.target) if init_from else None
        self._start = start
        self.activation = start.activation if start else check_activation(activation)
        if self.activation:
            self.inputs = TOKEN_VECTORS

    def options(self) -> dict[str, Any]:
        return super().options() | ({"activation": self.activation} if self.activation else {})

    @property
    def is_linear(self) -> bool:
        return self.has_built_in_layers and not self.activation and not self._start

    def build(self, backbone: Backbone) -> None:
        width = backbone.hidden_size if self.activation else backbone.pooled_size
        start = self._start
        if self.activation:
            self.dense = dense(width, width, start.dense if start else None)
        self.output = dense(width, len(self.target.outputs()), start.output if start else None)
        if not start:
            # Each label starts at its odds, or the first updates only teach that most are absent.
            seen = np.array([self.target.counts[name] for name in self.target.outputs()])
            assign(self.output.bias, np.log((seen + 1) / (self.target.rows - seen + 1)))

    def initialize(self, start: Start, sample: Sample) -> None:
        if start is not Start.NAMES:
            return super().initialize(start, sample)
        add_names(self.output, self.target.labels, sample, _NAME_LOGIT)

    def forward(self, inputs: Tensors) -> dict[str, Tensor]:
        if self.activation:
            vectors = ACTIVATIONS[self.activation](self.dense(inputs["tokens"][:, 0]))
        else:
            vectors = inputs["pooled"]
        return {"logits": merged(self.output(self.dropout(vectors)), self.target)}

    def as_stack(self) -> Stack:
        if not self.activation:
            return Stack("pooled", (Dense.of(self.output),))
        return Stack("first", (Dense.of(self.dense, self.activation), Dense.of(self.output)))

    def loss_counts(self, labels: Arrays) -> float:
        return float((~np.isnan(labels["labels"])).any(axis=-1).sum())

    def loss(self, outputs: Tensors, labels: Tensors) -> Loss:
        return binary_cross_entropy(outputs["logits"], labels["labels"])

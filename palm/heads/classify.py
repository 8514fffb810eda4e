"""One label for a text or a pair."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np

from palm.attrs import IGNORE, Arrays
from palm.backbones.backbone import Backbone, Tensors
from palm.config.section import Amount, Share
from palm.errors import PalmError
from palm.heads.cosine import CosineHead
from palm.heads.head import Loss, Sample, Start, sample_size
from palm.heads.init_from import fetch_labelled_head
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
from palm.heads.losses import cross_entropy
from palm.heads.stack import Dense, Stack
from palm.runtime import Tensor, paddle
from palm.supervision.linear import fit_linear, one_hot
from palm.targets import Classes, Target
from palm.targets.classes.weights import LEAST_WEIGHT, check_class_weights, weights_of
from palm.targets.options import check_share
from palm.targets.spelling import as_words

log = logging.getLogger(__name__)

_MOST_INVERSE_L2, _INVERSE_L2_A_LABEL = 2.0, 50.0


class Classify(CosineHead):
    """A dense layer on the pooled vector.

    Args:
        class_weights: "balanced", or a weight by label, where 1 is the default.
        label_smoothing: The share of each label that is spread evenly over all classes.
        init_from: A fine-tuned model, whose head and labels this one starts with.
        activation: Read the first token instead, through a further dense layer with this
            activation, as fine-tuned models do. `init_from` sets it.
    """

    target: Classes
    label_axes = LABEL_AXES
    _unsaved = ("init_from",)

    def __init__(
        self,
        target: Target | str = "label",
        *,
        class_weights: Literal["balanced"] | Mapping[Any, Amount] | None = None,
        label_smoothing: Share = 0.0,
        init_from: str | Path | None = None,
        activation: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(target, **options)
        check_target(self, Classes)
        if not isinstance(class_weights, Mapping) and class_weights not in (None, "balanced"):
            raise PalmError(
                f'`class_weights` is {class_weights!r}. Give "balanced", or a weight by label.'
            )
        self.class_weights = class_weights
        self.label_smoothing = check_share("label_smoothing", label_smoothing)
        self._start = fetch_labelled_head(init_from, "classify", self.target) if init_from else None
        self.activation = self._start.activation if self._start else check_activation(activation)
        if self.activation:
            self.inputs = TOKEN_VECTORS

    def options(self) -> dict[str, Any]:
        return super().options() | ({"activation": self.activation} if self.activation else {})

    @property
    def is_linear(self) -> bool:
        return type(self).forward is Classify.forward and not self.activation and not self._start

    def build(self, backbone: Backbone) -> None:
        width = backbone.hidden_size if self.activation else backbone.pooled_size
        start = self._start
        if self.activation:
            self.dense = dense(width, width, start.dense if start else None)
        self.output = dense(
            self._input_size(width), len(self.target.outputs()), start.output if start else None
        )
        self._add_cosine()
        if self.class_weights is not None:
            labels, counts = self.target.labels, self.target.counts
            rule = check_class_weights(self.class_weights, labels)
            self._weights = weights_of(labels, rule, counts).astype(np.float32)
            self.register_buffer("weights", paddle.to_tensor(self._weights), persistable=False)

    def initialize(self, start: Start, sample: Sample) -> None:
        if start not in (Start.PROBE, Start.SEMI_SUPERVISED_PROBE):
            return super().initialize(start, sample)
        log.info(f"Head {sample.head!r} starts from {start.value}.")
        if start is Start.PROBE:
            weight, bias = self._probe(sample)
        else:
            weight, bias = sample.probe(self.names)
            # By Bayes' rule, weighing a class multiplies its odds.
            bias = bias + np.log(self.target.label_weights.clip(min=LEAST_WEIGHT))
        assign(self.output.weight, weight)
        assign(self.output.bias, bias)

    @property
    def names(self) -> list[str]:
        """For each label, the words that say what it means."""
        described = self.target.descriptions
        return [described.get(label) or as_words(label) for label in self.target.labels]

    def _probe(self, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
        labels = self.target.labels
        vectors, ids = sample.labelled(sample_size(labels))
        # A loose fit would leave no loss for the encoder to learn from.
        inverse_l2 = min(_MOST_INVERSE_L2, _INVERSE_L2_A_LABEL * len(labels) / len(ids))
        wanted = one_hot(ids, len(labels), self.target.label_weights)
        names = sample.of_texts(self.names)
        return fit_linear(vectors, wanted, "softmax", inverse_l2=inverse_l2, names=names)

    def forward(self, inputs: Tensors) -> dict[str, Tensor]:
        if self.target.bi_encoder:
            return self._vector_outputs(inputs)
        if not self.activation:
            return {"logits": self._logits(inputs)}
        vectors = ACTIVATIONS[self.activation](self.dense(inputs["tokens"][:, 0]))
        return {"logits": merged(self.output(self.dropout(vectors)), self.target)}

    def as_stack(self) -> Stack:
        if not self.activation:
            return super().as_stack()
        return Stack("first", (Dense.of(self.dense, self.activation), Dense.of(self.output)))

    def loss_counts(self, labels: Arrays) -> float:
        given = labels["labels"][labels["labels"] != IGNORE]
        return float(len(given) if self.class_weights is None else self._weights[given].sum())

    def loss(self, outputs: Tensors, labels: Tensors) -> Loss:
        weights = None if self.class_weights is None else self.weights
        return cross_entropy(
            outputs["logits"], labels["labels"], weights=weights, smoothing=self.label_smoothing
        )

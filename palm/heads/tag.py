"""One tag for each word."""

import logging
from pathlib import Path
from typing import Any

from palm.attrs import Arrays
from palm.backbones.backbone import Backbone, Tensors
from palm.errors import PalmError
from palm.heads.crf import crf_loss
from palm.heads.head import Head, Loss, Sample, Start
from palm.heads.init_from import fetch_labelled_head
from palm.heads.label_names import add_names
from palm.heads.layers import LABEL_AXES, TOKEN_VECTORS, assign, check_target, dense, merged
from palm.heads.losses import count_labels, cross_entropy
from palm.heads.stack import Dense, Stack
from palm.runtime import Tensor, nn
from palm.supervision.linear import fit_linear, one_hot
from palm.targets import Tags, Target
from palm.targets.options import check_flag
from palm.targets.schemes import parse_tag

log = logging.getLogger(__name__)

_ROWS_FOR_VARIANCE, _PROBED_ROWS, _INVERSE_L2 = 32, 256, 0.5
_NAME_LOGIT = 7.0
_LOW_DEVIATION = 0.3
"""Of each coordinate. MiniLM-L6's word vectors have 0.4, and all-mpnet-base's 0.1."""


class Tag(Head):
    """A dense layer on every token. A word's tag is read from its first.

    Args:
        crf: Also learn a score for each pair of neighbouring tags, and train on whole sequences.
        init_from: A fine-tuned model, whose head and labels this one starts with.
    """

    target_type = "tag"
    target: Tags
    label_axes = LABEL_AXES | {"transitions": (0, 1)}
    permissions = ("transitions",)
    inputs = TOKEN_VECTORS
    _unsaved = ("init_from",)

    def __init__(
        self,
        target: Target | str = "label",
        *,
        crf: bool = False,
        init_from: str | Path | None = None,
        **options: Any,
    ) -> None:
        super().__init__(target, **options)
        check_target(self, Tags)
        self.crf = self.target.crf = check_flag("crf", crf) or self.target.crf
        self.eager_loss = self.crf
        self._start = fetch_labelled_head(init_from, "tag", self.target) if init_from else None

    def options(self) -> dict[str, Any]:
        return super().options() | {"crf": self.crf}

    @property
    def is_linear(self) -> bool:
        """Whether it is one new dense layer on each token, which a probe can stand for."""
        return type(self).forward is Tag.forward and not self._start

    def build(self, backbone: Backbone) -> None:
        count, start = len(self.target.labels), self._start.output if self._start else None
        self.output = dense(backbone.hidden_size, len(self.target.outputs()), start)
        if self.crf:
            zero = nn.initializer.Constant(0.0)
            self.transitions = self.create_parameter([count, count], default_initializer=zero)

    def initialize(self, start: Start, sample: Sample) -> None:
        """Encoders trained for sentence vectors may end in a norm that shrinks every token's.

        A head from small weights then takes hundreds of updates to grow. Meanwhile the encoder can
        lower the loss only by making all words look like the commonest tag.
        """
        if start is Start.PROBE_IF_LOW_VARIANCE:
            vectors, _ = sample.labelled(_ROWS_FOR_VARIANCE)
            if len(vectors) > 1 and vectors.var(axis=0).mean() < _LOW_DEVIATION**2:
                start = Start.PROBE
            elif self.target.scheme != "plain":
                kinds = [parse_tag(tag)[1] for tag in self.target.labels]
                return add_names(self.output, kinds, sample, _NAME_LOGIT)
        if start is not Start.PROBE:
            return super().initialize(start, sample)
        vectors, ids = sample.labelled(_PROBED_ROWS)
        if len(ids):
            log.info(f"Head {sample.head!r} starts from a linear probe on the words' vectors.")
            wanted = one_hot(ids, len(self.target.labels))
            weight, bias = fit_linear(vectors, wanted, "softmax", inverse_l2=_INVERSE_L2)
            assign(self.output.weight, weight)
            assign(self.output.bias, bias)

    def forward(self, inputs: Tensors) -> dict[str, Tensor]:
        outputs = {"logits": merged(self.output(self.dropout(inputs["tokens"])), self.target)}
        if self.crf:
            # A graph's output must be the result of an operation, not the parameter itself.
            outputs["transitions"] = self.transitions * 1.0
        return outputs

    def as_stack(self) -> Stack:
        if self.crf:
            raise PalmError("neither library has a CRF. Train it with `crf: false`")
        return Stack("tokens", (Dense.of(self.output),))

    def loss_counts(self, labels: Arrays) -> float:
        return count_labels(labels["labels"])

    def loss(self, outputs: Tensors, labels: Tensors) -> Loss:
        if self.crf:
            return crf_loss(outputs["logits"], outputs["transitions"], labels["labels"])
        return cross_entropy(outputs["logits"], labels["labels"])

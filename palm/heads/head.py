"""The contract for what turns a backbone's vectors into one task's outputs."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from palm.attrs import BATCH, Attr, Attrs
from palm.backbones.backbone import Backbone, Tensors
from palm.config.section import Share
from palm.errors import PalmError
from palm.heads.dropout import Dropout
from palm.heads.stack import Stack
from palm.plugins import Component
from palm.runtime import Tensor, nn
from palm.targets import Target, make_target
from palm.targets.options import check_amount, check_share


class Loss(NamedTuple):
    """A sum over labels and how many there were. Both are scalar tensors.

    The trainer divides by the count of the whole update, so the count must follow from the labels
    alone. With no labels, both are 0.
    """

    sum: Tensor
    count: Tensor  # type: ignore[assignment]


Losses = Loss | Mapping[str, Loss | Tensor]
"""One loss, or several by name. A bare scalar tensor among them is logged and not trained on."""


class Head(Component, nn.Layer):
    """Makes its layers in `build`, predicts in `forward` and is trained by `loss`.

    Args:
        target: The head's target, or the name of the label column for one of `target_type`.
        dropout: The rate of `self.dropout`, which `forward` applies to its input.
        weight: Scales the loss; a mapping scales named losses one by one.
    """

    target_type = "classify"
    """A built-in target's name, or `file.py:Class` beside the head's own file."""
    inputs: Attrs = {"pooled": Attr((BATCH, -1))}
    """What `forward` reads, of the backbone's outputs and the reader's."""

    label_axes: Mapping[str, tuple[int, ...]] = {}
    """Each parameter's axes that run over the labels. With these, a kept head can gain labels."""
    other_label_axes: Mapping[str, Mapping[str, tuple[int, ...]]] = {}
    """The same for each further one of the target's `label_sets`."""
    eager_loss = False
    """Keep `loss` out of static programs, as one with a loop of variable length must be."""
    usual_rate = 1.0
    """The share of the default learning rate that suits it. A task takes its heads' highest."""
    usual_passes = 1.0
    """Likewise, the share of the default number of epochs."""

    def __init__(
        self,
        target: Target | str = "label",
        *,
        dropout: Share = 0.1,
        weight: float | Mapping[str, float] = 1.0,
    ) -> None:
        super().__init__()
        if not isinstance(target, Target):
            target = make_target(self.target_type, {"label": target}, beside=type(self))
        self.target = target
        self.dropout = Dropout(check_share("dropout", dropout))
        for amount in weight.values() if isinstance(weight, Mapping) else [weight]:
            check_amount("weight", amount)
        self.loss_weight = weight

    @classmethod
    def target_type_for(cls, options: Mapping[str, Any]) -> str:
        """`target_type`, unless the head's own keys call for another."""
        return cls.target_type

    @property
    def has_linear_start(self) -> bool:
        """Whether its logits are `self.output` of the pooled vector, with one label for a row."""
        return False

    @property
    def has_word_start(self) -> bool:
        """Whether its logits are `self.output` of each token's vector, and start at random."""
        return False

    @property
    def compares_rows(self) -> bool:
        """Whether a row's loss depends on the other rows of its batch."""
        return False

    @property
    def starts_from_rows(self) -> bool:
        """Whether `start` must be called before the first update."""
        return False

    def start(self, vectors: np.ndarray, labels: np.ndarray) -> None:
        """Set weights from its one input and its `labels`, for a sample of the training rows."""
        raise NotImplementedError(f"{type(self).__name__} must define start(vectors, labels)")

    def build(self, backbone: Backbone) -> None:
        """Make the layers. It is called once, when the target's labels are known."""
        raise NotImplementedError(f"{type(self).__name__} must define build(backbone)")

    def forward(self, inputs: Tensors) -> dict[str, Tensor]:
        """The target's `output_attrs`, and whatever else `loss` needs. It sees no labels."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(inputs)")

    def as_stack(self) -> Stack:
        """What `forward` computes, for another library. If it cannot, the error names a way."""
        raise PalmError("neither library has a head of its kind. Export it with `--format onnx`")

    def loss(self, outputs: Tensors, labels: Tensors) -> Losses:
        """A batch's loss. `labels` holds the target's `label_attrs` and the reader's arrays."""
        raise NotImplementedError(f"{type(self).__name__} must define loss(outputs, labels)")

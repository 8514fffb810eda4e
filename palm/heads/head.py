"""The contract for what turns a backbone's vectors into one task's outputs."""

import logging
import weakref
from collections.abc import Callable, Mapping, Sequence, Sized
from enum import Enum
from typing import Any, NamedTuple, Protocol

import numpy as np

from palm.attrs import BATCH, Arrays, Attr, Attrs
from palm.backbones.backbone import Backbone, Tensors
from palm.config.section import Share
from palm.errors import PalmError
from palm.heads.dropout import Dropout
from palm.heads.stack import Stack
from palm.plugins import Component
from palm.runtime import Tensor, nn
from palm.targets import Target, make_target
from palm.targets.options import check_amount, check_share

log = logging.getLogger(__name__)


class Loss(NamedTuple):
    """A sum over labels and how many there were. Both are scalar tensors.

    The trainer divides by the count of the whole update, so the count must follow from the labels
    alone. With no labels, both are 0.
    """

    sum: Tensor
    count: Tensor  # type: ignore[assignment]


Losses = Loss | Mapping[str, Loss | Tensor]
"""One loss, or several by name. A bare scalar tensor among them is logged and not trained on."""
Counts = float | Mapping[str, float]


class Start(Enum):
    """Where a head's first weights come from."""

    RANDOM = "random"
    KEPT = "an earlier model"
    GIVEN = "the program, as the head was built already"
    PROBE = "a linear probe on the untrained encoder"
    SEMI_SUPERVISED_PROBE = "a semi-supervised linear probe"
    PROBE_IF_LOW_VARIANCE = "a linear probe if the token vectors hardly vary, or else the names"
    NAMES = "the vectors of its labels' names"
    WINDOW_PROBE = "a linear probe on the windows that give long texts' labels away"
    COSINE = "the cosine between a pair's texts"


class Sample(Protocol):
    """The untrained encoder's view of the training rows."""

    head: str

    def labelled(
        self, most: int, read: Callable[[Tensors], Tensor] | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each label of up to `most` rows: the head's first input there, and the label.

        With `read`, what that makes of the head's inputs stands in for the first. A
        bi-encoder gets each pair's cosine.
        """

    def of_texts(self, texts: Sequence[str]) -> np.ndarray:
        """The head's first input for each text."""

    def of_names(self, names: Sequence[str]) -> np.ndarray:
        """One vector for each, even where the head reads one for every token."""

    def probe(self, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """A classifier's weight and bias, from labels, their `names`, weak labels and text."""

    def window_probe(self) -> tuple[np.ndarray, np.ndarray]:
        """A weight and a bias whose outputs, pooled over each text's windows, give its labels."""


def sample_size(labels: Sized) -> int:
    """Rows enough to place every label."""
    return max(4096, 10 * len(labels))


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
    permissions: tuple[str, ...] = ()
    """Parameters that say which labels go together. A merged label gets its parts' highest."""
    eager_loss = False
    """Keep `loss` out of static programs, as one with a loop of variable length must be."""
    usual_rate = 1.0
    """The share of the default learning rate that suits it. A task takes its heads' highest."""
    usual_passes = 1.0
    """Likewise, the share of the default number of epochs."""
    built_on: "weakref.ref[Backbone] | None" = None
    """Set once it has its layers."""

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
    def has_built_in_layers(self) -> bool:
        """False for a plug-in that computes its outputs in its own way."""
        return _is_built_in(type(self).build) and _is_built_in(type(self).forward)

    @property
    def has_built_in_loss(self) -> bool:
        """False for a plug-in with a loss of its own, which may not take a teacher."""
        return _is_built_in(type(self).loss)

    @property
    def compares_rows(self) -> bool:
        """Whether a row's loss depends on the other rows of its batch."""
        return False

    @property
    def starts_from_rows(self) -> bool:
        """Whether `initialize` calls `start`."""
        return False

    @property
    def is_linear(self) -> bool:
        """Whether it is one new dense layer, `output`, which a probe can stand for."""
        return False

    def initialize(self, start: Start, sample: Sample) -> None:
        """Choose first weights before any update, if random ones will not do."""
        if start is Start.WINDOW_PROBE:
            log.info(f"Head {sample.head!r} starts from {start.value}.")
            for parameter, values in zip(
                self.output.parameters(), sample.window_probe(), strict=True
            ):
                parameter.set_value(values.astype(np.float32))
        elif self.starts_from_rows:
            self.start(*sample.labelled(sample_size(getattr(self.target, "labels", ()))))

    def remake(self, **keywords: Any) -> None:
        """Become an unbuilt head with these keywords, in place, as a program may hold this one."""
        fresh = type(self)(self.target, **keywords)
        self.__dict__.clear()
        self.__dict__.update(fresh.__dict__)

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

    def loss_counts(self, labels: Arrays) -> Counts | None:
        """The count of `loss`, or of each by name, from the same `labels` as arrays.

        An update in several parts needs them first. With None, the head is run on blank vectors.
        """
        return None


def stated_counts(head: Head, labels: Arrays) -> Counts | None:
    """Its `loss_counts`, unless those were written for the loss of a class that it overrides."""
    nearest = next(c for c in type(head).__mro__ if {"loss", "loss_counts"} & vars(c).keys())
    return head.loss_counts(labels) if "loss_counts" in vars(nearest) else None


def _is_built_in(method: object) -> bool:
    return method.__module__.startswith("palm.heads.")

"""A head that is another head's parameters under a second name."""

from collections.abc import Mapping
from typing import Any

from palm.attrs import Arrays, Attrs
from palm.backbones.backbone import Backbone, Tensors
from palm.heads.head import Counts, Head, Losses, stated_counts
from palm.runtime import Tensor
from palm.targets import Target


class Shared(Head):
    """Trains the parameters of `owner`, with its labels, from another column or data set.

    Args:
        owner: A head of the same model.
        target: The label column; by default, the one that the owner reads.
    """

    def __init__(
        self,
        owner: Head,
        target: Target | str | None = None,
        *,
        weight: float | Mapping[str, float] = 1.0,
    ) -> None:
        if not isinstance(target, Target):
            column = {"label": target} if target else {}
            target = type(owner.target)(**{**owner.target.options(), **column})
        super().__init__(target, weight=weight)
        # Not a sublayer, so that the parameters have one name in the model and in its files.
        self.__dict__["owner"] = owner.owner if isinstance(owner, Shared) else owner
        self.usual_rate, self.usual_passes = owner.usual_rate, owner.usual_passes

    @property
    def inputs(self) -> Attrs:  # type: ignore[override]
        return self.owner.inputs

    @property
    def eager_loss(self) -> bool:  # type: ignore[override]
        return self.owner.eager_loss

    def remake(self, **keywords: Any) -> None:
        """It has nothing to make."""

    @property
    def has_built_in_loss(self) -> bool:
        return self.owner.has_built_in_loss

    @property
    def compares_rows(self) -> bool:
        return self.owner.compares_rows

    def build(self, backbone: Backbone) -> None:
        """The owner has the layers."""

    def forward(self, inputs: Tensors) -> dict[str, Tensor]:
        return self.owner(inputs)

    def loss_counts(self, labels: Arrays) -> Counts | None:
        return stated_counts(self.owner, labels)

    def loss(self, outputs: Tensors, labels: Tensors) -> Losses:
        return self.owner.loss(outputs, labels)

"""How well two texts go together."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from palm.attrs import Arrays
from palm.backbones.backbone import Backbone, Tensors
from palm.config.section import Positive
from palm.errors import PalmError
from palm.heads.cosine import CosineHead
from palm.heads.head import Loss
from palm.heads.layers import LABEL_AXES, check_target, dense
from palm.heads.losses import count_labels, cross_entropy, sum_where
from palm.runtime import Tensor, nn, paddle
from palm.targets import Classes, Matches, Preferences, Target
from palm.targets.options import check_flag, check_number

MARGIN = 0.5


class Match(CosineHead):
    """Classifies a pair, or learns to score a better pair above a worse one.

    Args:
        pairwise: Learn from a better and a worse second text, and not from labels.
        margin: How far the better pair's score, which is from 0 to 1, should lie above the other's.
    """

    target_type = "match"
    label_axes = LABEL_AXES

    def __init__(
        self,
        target: Target | str | None = None,
        *,
        pairwise: bool = False,
        margin: Annotated[Positive, Field(le=1)] = MARGIN,
        **options: Any,
    ) -> None:
        if not isinstance(target, Target):
            column = {"label": target} if target else {}
            target = Preferences(**column) if pairwise else Matches(column.get("label", "label"))
        super().__init__(target, **options)
        self.pairwise = check_flag("pairwise", pairwise)
        check_target(self, Preferences if pairwise else Classes)
        self.margin = check_number(
            "margin", margin, "a number above 0, up to 1", lambda m: 0 < m <= 1
        )
        if margin != MARGIN and not pairwise:
            raise PalmError("`margin` is for pairwise heads. Remove it, or set `pairwise: true`.")

    @classmethod
    def target_type_for(cls, options: Mapping[str, Any]) -> str:
        return "pairwise" if options.get("pairwise") else cls.target_type

    @property
    def can_add_cosine(self) -> bool:
        return super().can_add_cosine and not self.pairwise

    def build(self, backbone: Backbone) -> None:
        outputs = len(self.target.outputs()) if isinstance(self.target, Classes) else 1
        self.output = dense(self._input_size(backbone.pooled_size), outputs)
        self._add_cosine()

    def forward(self, inputs: Tensors) -> dict[str, Tensor]:
        if self.target.bi_encoder:
            return self._vector_outputs(inputs)
        logits = self._logits(inputs)
        return {"logits": logits.squeeze(-1) if self.pairwise else logits}

    def loss_counts(self, labels: Arrays) -> float:
        given = labels["labels"]
        return float((given == 1).sum()) if self.pairwise else count_labels(given)

    def loss(self, outputs: Tensors, labels: Tensors) -> Loss:
        if not self.pairwise:
            return cross_entropy(outputs["logits"], labels["labels"])
        scores = nn.functional.sigmoid(outputs["logits"].astype("float32"))
        # The worse pair comes right after the better one.
        worse = paddle.roll(scores, -2 if self.target.bi_encoder else -1, axis=0)
        shortfall = nn.functional.relu(self.margin - scores + worse)
        return sum_where(shortfall, labels["labels"] == 1)

"""How alike the two texts of a pair are, as a further input to a head's dense layer.

A pair's pooled vector says little until the encoder has seen thousands of pairs, but the cosine
between its two halves says much from the start.
"""

from typing import Any

import numpy as np

from palm.attrs import BATCH, TOKENS, Attr
from palm.backbones.backbone import Tensors
from palm.errors import PalmError
from palm.heads.head import Head
from palm.heads.layers import TOKEN_VECTORS, assign
from palm.heads.stack import Dense, Stack
from palm.runtime import Tensor, paddle
from palm.targets import Target
from palm.targets.options import check_flag

_IDS = Attr((BATCH, TOKENS), "int64")
_INPUTS = {**TOKEN_VECTORS, "input_ids": _IDS, "attention_mask": _IDS}


class Likening(Head):
    """A head whose `output` layer reads the pooled vector.

    Args:
        likeness: Add the cosine between a pair's texts, with a weight that is fitted before the
            first update. By default the trainer chooses.
    """

    def __init__(
        self, target: Target | str = "label", *, likeness: bool | None = None, **options: Any
    ) -> None:
        super().__init__(target, **options)
        self.asked_likeness = None if likeness is None else check_flag("likeness", likeness)
        self.likeness = bool(likeness)

    def options(self) -> dict[str, Any]:
        return super().options() | ({"likeness": True} if self.likeness else {})

    @property
    def can_liken(self) -> bool:
        """Not a plug-in that computes its outputs in its own way."""
        own = type(self).build, type(self).forward
        return all(method.__module__.startswith("palm.heads.") for method in own)

    def liken(self, wanted: bool) -> None:
        """Once `output` is made. The weight is 0 until it is fitted or loaded."""
        if wanted and not self.can_liken:
            raise PalmError("`likeness` is for a plain dense layer on a pair's labels. Remove it.")
        if self.likeness and "likeness_weight" in self._buffers:
            del self._buffers["likeness_weight"], self._buffers["separator"], self.inputs
        if wanted:
            self.inputs = {**self.inputs, **_INPUTS}
            self.register_buffer("likeness_weight", paddle.zeros_like(self.output.bias))
            self.register_buffer("separator", paddle.zeros([1], "int64"))
        self.likeness = wanted
        self.usual_rate = 0.5 if wanted else type(self).usual_rate

    def start_from_likeness(self, weight: np.ndarray, bias: np.ndarray) -> None:
        assign(self.likeness_weight, weight)
        assign(self.output.bias, bias)
        assign(self.output.weight, np.zeros(self.output.weight.shape))

    def pair_cosine(self, inputs: Tensors) -> Tensor:
        """Between the sums of the token vectors up to the first separator and after it: [B, 1]."""
        # Token types would be simpler, but RoBERTa's tokenizers give both texts the same.
        marks = (inputs["input_ids"] == self.separator).astype("float32")
        later = (marks.cumsum(axis=1) - marks).clip(max=1.0)
        real, tokens = inputs["attention_mask"].astype("float32"), inputs["tokens"]
        sides = paddle.stack([real * (1.0 - later), real * later], axis=1)
        first, second = paddle.matmul(sides, tokens).astype("float32").unbind(axis=1)
        squares = [(side * side).sum(axis=1, keepdim=True) + 1e-6 for side in (first, second)]
        return (first * second).sum(axis=1, keepdim=True) / (squares[0].sqrt() * squares[1].sqrt())

    def as_stack(self) -> Stack:
        if self.likeness:
            raise PalmError(
                "it adds the cosine between its two texts, which neither library does. Train it "
                "with `likeness: false`"
            )
        return Stack("pooled", (Dense.of(self.output),))

    def _logits(self, inputs: Tensors) -> Tensor:
        logits = self.output(self.dropout(inputs["pooled"]))
        return logits + self.pair_cosine(inputs) * self.likeness_weight if self.likeness else logits

"""Heads that start from the cosine between the two texts of a pair.

A joined pair's pooled vector says little until the encoder has seen thousands of pairs, but a
cosine says much from the start. A bi-encoder's is between the texts' own vectors, and `likeness`
gives a cross-encoder the one between the two halves of its window.
"""

import logging
from typing import Any

import numpy as np

from palm.attrs import BATCH, TOKENS, Attr
from palm.backbones.backbone import Tensors
from palm.errors import PalmError
from palm.heads.head import Head, Sample, Start
from palm.heads.layers import TOKEN_VECTORS, assign, merged, unit
from palm.heads.stack import Dense, Stack
from palm.runtime import Tensor, paddle
from palm.supervision.linear import Form, fit_linear, one_hot
from palm.targets import Classes, Preferences, Target
from palm.targets.options import check_flag
from palm.targets.pairs import pair_logits

log = logging.getLogger(__name__)

_MOST_ROWS, _INVERSE_L2 = 500, 2.0
_IDS = Attr((BATCH, TOKENS), "int64")
_INPUTS = {**TOKEN_VECTORS, "input_ids": _IDS, "attention_mask": _IDS}


class CosineHead(Head):
    """A head whose `output` layer reads the pooled vector.

    Args:
        likeness: Add the cosine between a pair's texts, with a weight that is fitted before the
            first update. By default the trainer chooses.
    """

    def __init__(
        self, target: Target | str = "label", *, likeness: bool | None = None, **options: Any
    ) -> None:
        super().__init__(target, **options)
        self.likeness = likeness is not None and check_flag("likeness", likeness)

    def options(self) -> dict[str, Any]:
        return super().options() | ({"likeness": True} if self.likeness else {})

    @property
    def is_linear(self) -> bool:
        """Whether it is one new dense layer on the pooled vector, which a probe can stand for."""
        return self.has_built_in_layers

    @property
    def can_add_cosine(self) -> bool:
        return self.has_built_in_layers and self.is_linear

    def initialize(self, start: Start, sample: Sample) -> None:
        if start is not Start.COSINE:
            return super().initialize(start, sample)
        is_apart = self.target.bi_encoder
        if not is_apart:
            self.separator.set_value(np.array([self.target.tokenizer.pair.separator], np.int64))
        cosines, labels = sample.labelled(_MOST_ROWS, None if is_apart else self.pair_cosine)
        if not len(labels):
            return
        log.info(f"Head {sample.head!r} starts from the cosine between each pair's texts.")
        weight, bias = self._fit_cosine(cosines, labels)
        rest = np.zeros(self.output.weight.shape)
        if is_apart:
            rest[0] = weight[0]
        else:
            assign(self.likeness_weight, weight[0])
        assign(self.output.weight, rest)
        assign(self.output.bias, bias)

    def _fit_cosine(self, cosines: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if isinstance(self.target, Classes):
            wanted = one_hot(labels, len(self.target.labels), self.target.label_weights)
            return fit_linear(cosines, wanted, "softmax", inverse_l2=_INVERSE_L2)
        form: Form = "sigmoid" if isinstance(self.target, Preferences) else "value"
        return fit_linear(cosines, labels[:, None].astype(np.float32), form, inverse_l2=_INVERSE_L2)

    def _input_size(self, width: int) -> int:
        """That of `output`, for pooled vectors of this width."""
        return 1 + 2 * width if self.target.bi_encoder else width

    def _vector_outputs(self, inputs: Tensors) -> dict[str, Tensor]:
        """A bi-encoder's. With dropout on the vectors, cosines would be lower in training."""
        weight, bias = self.output.weight * 1.0, self.output.bias * 1.0
        return {"vectors": unit(inputs["pooled"].astype("float32")), "weight": weight, "bias": bias}

    def _add_cosine(self) -> None:
        """Once `output` is made. The weight is 0 until it is fitted or loaded."""
        if not self.likeness:
            return
        if not self.can_add_cosine:
            raise PalmError("`likeness` is for a plain dense layer on a pair's labels. Remove it.")
        self.inputs = {**self.inputs, **_INPUTS}
        self.register_buffer("likeness_weight", paddle.zeros_like(self.output.bias))
        self.register_buffer("separator", paddle.zeros([1], "int64"))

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
        if self.likeness or self.target.bi_encoder:
            raise PalmError(
                "it reads the cosine between its two texts, which neither library does. Train it "
                "with `likeness: false` and `reader.bi_encoder: false`"
            )
        return Stack("pooled", (Dense.of(self.output),))

    def _logits(self, inputs: Tensors) -> Tensor:
        logits = self.output(self.dropout(inputs["pooled"]))
        if self.likeness:
            logits = logits + self.pair_cosine(inputs) * self.likeness_weight
        return merged(logits, self.target)


def of_pairs(outputs: Tensors, target: Target) -> Tensors:
    """A bi-encoder's outputs as its loss reads them: for each text, those of it and the next."""
    assert target.pooling
    vectors = outputs["vectors"]
    following = paddle.roll(vectors, -1, axis=0)
    logits = pair_logits(vectors, following, outputs["weight"], outputs["bias"])
    own = merged(logits, target) if isinstance(target, Classes) else logits.squeeze(-1)
    return {target.pooling.output: own}

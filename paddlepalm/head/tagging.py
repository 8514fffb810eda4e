"""A tag for every word piece."""

from typing import Any

import numpy as np

from paddlepalm.bridge.arguments import amount, whole
from paddlepalm.bridge.declarations import Arrays, Declared, floats, integers
from paddlepalm.bridge.initial import matrix, vector
from paddlepalm.head.base_head import Inputs
from paddlepalm.head.built_in import BuiltInHead, mean
from palm.attrs import IGNORE
from palm.heads import cross_entropy
from palm.heads.crf import crf_loss
from palm.runtime import Tensor, paddle
from palm.targets.tags.viterbi import best_path

NO_TAG = -1
_L2 = 1e-4


class SequenceLabel(BuiltInHead):
    """A CRF, whose table holds the start scores, the end scores and then the transitions.

    Args:
        learning_rate: Multiplies the optimizer's rate, for that table alone.
    """

    stored_as = {"weight": "{}fc_0.w_0"}

    def __init__(
        self,
        num_classes: int,
        input_dim: int,
        dropout_prob: float = 0.0,
        learning_rate: float = 1e-3,
        param_initializer_range: float = 0.02,
        phase: str = "train",
    ) -> None:
        super().__init__(input_dim, dropout_prob, phase)
        self.num_classes = count = whole("num_classes", num_classes)
        scale = amount("param_initializer_range", param_initializer_range)
        factor = amount("learning_rate", learning_rate)
        penalty = paddle.regularizer.L2Decay(_L2)
        self.weight = matrix(self.input_dim, count, scale, regularizer=penalty)
        self.cls_out_b = vector(count)
        self.crfw: Tensor | None = matrix(count + 2, count, scale, learning_rate=factor)

    @property
    def inputs_attrs(self) -> dict[str, Declared]:
        reader = {"label_ids": integers(2), "seq_lens": integers(1)} if self.for_training else {}
        return {"reader": reader, "backbone": {"encoder_outputs": floats(-1, -1, self.input_dim)}}

    def build(self, inputs: Inputs, scope_name: str = "") -> dict[str, Tensor]:
        logits = self._dense(inputs["backbone"]["encoder_outputs"], self.weight, self.cls_out_b)
        (rows, width, _), given = logits.shape, inputs["reader"]
        lengths = given.get("seq_lens", paddle.full([rows], width, "int64"))
        if "seq_lens" not in given and "input_mask" in given:
            lengths = given["input_mask"].reshape([rows, width]).sum(axis=1).astype("int64")
        places, lengths = paddle.arange(width), lengths.reshape([rows, 1])
        scores = logits
        if self.crfw is not None:
            first = (places == 0).astype("float32").unsqueeze(-1)
            last = (places == lengths - 1).astype("float32").unsqueeze(-1)
            scores = logits + first * self.crfw[0] + last * self.crfw[1]
        if not self.for_training:
            return {"logits": logits, "emission": logits, "tags": self._decode(scores, lengths)}
        labels = given["label_ids"]
        labels = paddle.where(places < lengths, labels, paddle.full_like(labels, IGNORE))
        if self.crfw is None:
            return {"loss": mean(cross_entropy(logits, labels))}
        return {"loss": crf_loss(scores, self.crfw[2:], labels).sum / rows}

    def _decode(self, scores: Tensor, lengths: Tensor) -> Tensor:
        count = self.num_classes
        between = np.zeros((count, count)) if self.crfw is None else self.crfw.numpy()[2:]
        tags = np.full(scores.shape[:2], NO_TAG, np.int64)
        for row, found, length in zip(tags, scores.numpy(), lengths.numpy().ravel(), strict=True):
            row[:length] = best_path(found[:length], between)
        return paddle.to_tensor(tags)

    def _predicted(self) -> Declared:
        scores = floats(-1, -1, self.num_classes)
        return {"logits": scores, "emission": scores, "tags": integers(2)}

    def _rows(self, outputs: Arrays) -> list[Any]:
        return [row[row != NO_TAG].tolist() for row in outputs["tags"]]

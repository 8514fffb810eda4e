"""The tokens behind the masks."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from palm.attrs import IGNORE, TOKEN_IDS, Arrays, Attr
from palm.backbones.backbone import Backbone, Tensors
from palm.backbones.pretrained_heads import PretrainedHead, read_head
from palm.errors import PalmError
from palm.heads.head import Head, Loss
from palm.heads.init_from import fetch_head
from palm.heads.layers import (
    ACTIVATIONS,
    TOKEN_VECTORS,
    assign,
    check_activation,
    check_target,
    dense,
)
from palm.heads.losses import count_labels, cross_entropy
from palm.heads.stack import Dense, Stack
from palm.runtime import Tensor, nn, paddle
from palm.runtime.transfers import on_host
from palm.targets import MaskedTokens, Target

logger = logging.getLogger(__name__)


class MaskedLM(Head):
    """A dense layer, an activation and a norm, then the backbone's own word table.

    The vocabulary is scored only where a token is hidden: a seventh of the work.

    Args:
        init_from: The model whose head this one starts from; by default the backbone's own.
        activation: By default that of the pretrained head, or else of the backbone.
    """

    target_type = "mlm"
    target: MaskedTokens
    inputs = {**TOKEN_VECTORS, "input_ids": TOKEN_IDS, "embedding_table": Attr((-1, -1))}
    _unsaved = ("init_from",)

    def __init__(
        self,
        target: Target | None = None,
        *,
        init_from: str | Path | None = None,
        activation: str | None = None,
        dropout: float = 0.0,
        **options: Any,
    ) -> None:
        if not isinstance(target, Target):
            target = MaskedTokens(target)
        super().__init__(target, dropout=dropout, **options)
        check_target(self, MaskedTokens)
        self.activation = check_activation(activation)
        self._start = fetch_head(init_from, "mlm") if init_from else None

    def options(self) -> dict[str, Any]:
        return super().options() | {"activation": self.activation}

    def build(self, backbone: Backbone) -> None:
        words = backbone.options()["vocab_size"]
        if self.target.top_k > words:
            raise PalmError(f"`top_k` is {self.target.top_k}. Give at most {words}, the tokens.")
        declared = backbone.outputs["embedding_table"].shape[1]
        width = declared if isinstance(declared, int) and declared > 0 else backbone.hidden_size
        start = self._start or _own_head(backbone)
        usual = start.activation if start else getattr(backbone, "activation", None)
        self.activation = self.activation or (usual if usual in ACTIVATIONS else "gelu")
        self.dense = dense(backbone.hidden_size, width, start.dense if start else None)
        self.norm, self.epsilon = nn.LayerNorm(width), getattr(backbone, "epsilon", 1e-12)
        self.bias = self.create_parameter([words], is_bias=True)
        if start and start.norm:
            assign(self.norm.weight, start.norm[0])
            assign(self.norm.bias, start.norm[1])
            assign(self.bias, start.output[1])

    def forward(self, inputs: Tensors) -> dict[str, Tensor]:
        # Training also hides tokens behind other tokens, so only the loss knows where to look.
        outputs = {"tokens": inputs["tokens"], "embedding_table": inputs["embedding_table"]}
        if self.training:
            return outputs
        masked = inputs["input_ids"] == self.target.tokenizer.mask_id
        marks = masked.astype("int64").reshape([-1])
        logits = self._logits(outputs, _places(marks)).astype("float32")
        scores, ids = paddle.topk(nn.functional.softmax(logits), self.target.top_k)
        # The n-th mask has row n; every other position reads the spare row 0, made zero.
        rows = paddle.cumsum(marks, axis=0) * marks
        shape = [paddle.shape(masked)[0], paddle.shape(masked)[1], self.target.top_k]
        for name, top in (("top_ids", ids), ("top_scores", scores)):
            spread = paddle.gather(top, rows) * marks.astype(top.dtype).unsqueeze(-1)
            outputs[name] = spread.reshape(shape)
        return outputs

    def as_stack(self) -> Stack:
        norm = self.norm.weight.numpy(), self.norm.bias.numpy()
        layers = (Dense.of(self.dense, self.activation),)
        return Stack("tokens", layers, norm=norm, word_bias=self.bias.numpy())

    def loss_counts(self, labels: Arrays) -> float:
        return count_labels(labels["hidden_ids"])

    def loss(self, outputs: Tensors, labels: Tensors) -> Loss:
        hidden = labels["hidden_ids"].reshape([-1])
        if paddle.in_dynamic_mode():  # The host has the labels, and need not wait for the device.
            marked = np.flatnonzero(on_host(labels["hidden_ids"]) != IGNORE)
            places = paddle.to_tensor(np.concatenate([[0], marked]))
        else:
            places = _places((hidden != IGNORE).astype("int64"))
        spare = paddle.full([1], IGNORE, "int64")
        wanted = paddle.concat([spare, paddle.gather(hidden, places)[1:]])
        return cross_entropy(self._logits(outputs, places), wanted)

    def _logits(self, features: Tensors, places: Tensor) -> Tensor:
        vectors = self.dropout(paddle.gather(features["tokens"].flatten(0, 1), places))
        vectors = ACTIVATIONS[self.activation or "gelu"](self.dense(vectors))
        # Paddle's own norm gives its input a wrong gradient when the gain is frozen.
        vectors = nn.functional.layer_norm(vectors, self.norm.weight.shape, epsilon=self.epsilon)
        vectors = vectors * self.norm.weight + self.norm.bias
        return paddle.matmul(vectors, features["embedding_table"], transpose_y=True) + self.bias


def _places(marks: Tensor) -> Tensor:
    """The marked positions, after a spare one: not every runtime takes an empty tensor."""
    marked = paddle.nonzero(paddle.concat([paddle.ones([1], "int64"), marks])).reshape([-1])
    return (marked - 1).clip(min=0)


def _own_head(backbone: Backbone) -> PretrainedHead | None:
    source = getattr(backbone, "pretrained", None)
    head = read_head(source, "mlm") if source else None
    if source and head is None:
        logger.warning("%s has no MLM head, so this one starts from random weights.", source)
    return head

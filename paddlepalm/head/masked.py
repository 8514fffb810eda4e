"""The tokens behind the masks."""

from typing import Any

from paddlepalm.backbone.encoders import EPSILON
from paddlepalm.bridge.arguments import amount, choice, whole
from paddlepalm.bridge.declarations import Arrays, Declared, floats, integers
from paddlepalm.bridge.initial import matrix, vector
from paddlepalm.head.base_head import Inputs
from paddlepalm.head.built_in import BuiltInHead, mean
from palm.errors import PalmError
from palm.heads import cross_entropy
from palm.heads.layers import ACTIVATIONS
from palm.runtime import Tensor, nn, paddle


class MaskLM(BuiltInHead):
    stored_as = {
        "weight": "mask_lm_trans_fc.w_0",
        "bias": "mask_lm_trans_fc.b_0",
        "norm_scale": "mask_lm_trans_layer_norm_scale",
        "norm_bias": "mask_lm_trans_layer_norm_bias",
        "word_bias": "mask_lm_out_fc.b_0",
    }

    def __init__(
        self,
        input_dim: int,
        vocab_size: int,
        hidden_act: str,
        dropout_prob: float = 0.0,
        param_initializer_range: float = 0.02,
        phase: str = "train",
    ) -> None:
        super().__init__(input_dim, dropout_prob, phase)
        width, self.vocab_size = self.input_dim, whole("vocab_size", vocab_size)
        self.hidden_act = choice("hidden_act", hidden_act, *ACTIVATIONS)
        scale = amount("param_initializer_range", param_initializer_range)
        self.weight, self.bias = matrix(width, width, scale), vector(width)
        self.norm_scale, self.norm_bias = vector(width, 1.0), vector(width)
        self.word_bias = vector(self.vocab_size)

    @property
    def inputs_attrs(self) -> dict[str, Declared]:
        names = ("mask_pos", "mask_label") if self.for_training else ("mask_pos",)
        backbone = {
            "encoder_outputs": floats(-1, -1, self.input_dim),
            "embedding_table": floats(-1, self.vocab_size, self.input_dim),
        }
        return {"reader": {name: integers(1) for name in names}, "backbone": backbone}

    def build(self, inputs: Inputs, scope_name: str = "") -> dict[str, Tensor]:
        given, table = inputs["reader"], inputs["backbone"]["embedding_table"]
        if table.shape[0] != self.vocab_size:
            raise PalmError(
                f"MaskLM has vocab_size {self.vocab_size}, but the backbone has {table.shape[0]}."
            )
        tokens = inputs["backbone"]["encoder_outputs"].flatten(0, 1)
        vectors = paddle.gather(tokens, given["mask_pos"].reshape([-1]))
        vectors = ACTIVATIONS[self.hidden_act](self._dense(vectors, self.weight, self.bias))
        norm = self.norm_scale, self.norm_bias
        vectors = nn.functional.layer_norm(vectors, self.input_dim, *norm, epsilon=EPSILON)
        logits = paddle.matmul(vectors, table, transpose_y=True) + self.word_bias
        if self.for_training:
            return {"loss": mean(cross_entropy(logits, given["mask_label"]))}
        return {"logits": logits}

    def _predicted(self) -> Declared:
        return {"logits": floats(-1, self.vocab_size)}

    def _rows(self, outputs: Arrays) -> list[Any]:
        return self._numbered({"word_id": word} for word in outputs["logits"].argmax(1).tolist())

"""Heads on the pooled vector."""

from typing import Any

from paddlepalm.bridge.arguments import amount, choice, whole
from paddlepalm.bridge.declarations import Arrays, Declared, floats, integers
from paddlepalm.bridge.initial import matrix, vector
from paddlepalm.head.base_head import Inputs
from paddlepalm.head.built_in import BuiltInHead, mean
from palm.heads import cross_entropy
from palm.runtime import Tensor, nn


class Classify(BuiltInHead):
    _reads = "sentence_embedding"

    def __init__(
        self,
        num_classes: int,
        input_dim: int,
        dropout_prob: float = 0.0,
        param_initializer_range: float = 0.02,
        phase: str = "train",
    ) -> None:
        super().__init__(input_dim, dropout_prob, phase)
        self.num_classes = whole("num_classes", num_classes)
        scale = amount("param_initializer_range", param_initializer_range)
        self.cls_out_w = matrix(self.input_dim, self.num_classes, scale)
        self.cls_out_b = vector(self.num_classes)

    @property
    def inputs_attrs(self) -> dict[str, Declared]:
        reader = {"label_ids": integers(1)} if self.for_training else {}
        return {"reader": reader, "backbone": {self._reads: floats(-1, self.input_dim)}}

    def build(self, inputs: Inputs, scope_name: str = "") -> dict[str, Tensor]:
        logits = self._dense(inputs["backbone"][self._reads], self.cls_out_w, self.cls_out_b)
        if self.for_training:
            return {"loss": mean(cross_entropy(logits, inputs["reader"]["label_ids"]))}
        return {"logits": logits, "probs": nn.functional.softmax(logits)}

    def _predicted(self) -> Declared:
        return {name: floats(-1, self.num_classes) for name in ("logits", "probs")}

    def _rows(self, outputs: Arrays) -> list[Any]:
        return self._numbered(
            {"label": int(logits.argmax()), "logits": logits.tolist(), "probs": probs.tolist()}
            for logits, probs in zip(outputs["logits"], outputs["probs"], strict=True)
        )


class Match(Classify):
    """Pointwise it classifies a pair. Pairwise it gives one score, whatever `num_classes` is."""

    _reads = "sentence_pair_embedding"

    def __init__(
        self,
        num_classes: int,
        input_dim: int,
        dropout_prob: float = 0.0,
        param_initializer_range: float = 0.02,
        learning_strategy: str = "pointwise",
        margin: float = 0.5,
        phase: str = "train",
    ) -> None:
        strategy = choice("learning_strategy", learning_strategy, "pointwise", "pairwise")
        self.pairwise, self.margin = strategy == "pairwise", amount("margin", margin)
        outputs = 1 if self.pairwise else num_classes
        super().__init__(outputs, input_dim, dropout_prob, param_initializer_range, phase)
        if self.pairwise:
            self.cls_out_w_pr, self.cls_out_b_pr = self.cls_out_w, self.cls_out_b
            del self.cls_out_w, self.cls_out_b

    @property
    def inputs_attrs(self) -> dict[str, Declared]:
        if not (self.pairwise and self.for_training):
            return super().inputs_attrs
        both = {self._reads + ending: floats(-1, self.input_dim) for ending in ("", "_neg")}
        return {"reader": {}, "backbone": both}

    def build(self, inputs: Inputs, scope_name: str = "") -> dict[str, Tensor]:
        if not self.pairwise:
            return super().build(inputs, scope_name)
        better = self._score(inputs["backbone"][self._reads])
        if not self.for_training:
            return {"probs": better}
        worse = self._score(inputs["backbone"][f"{self._reads}_neg"])
        return {"loss": nn.functional.relu(self.margin - better + worse).mean()}

    def _score(self, vectors: Tensor) -> Tensor:
        return nn.functional.sigmoid(self._dense(vectors, self.cls_out_w_pr, self.cls_out_b_pr))

    def _predicted(self) -> Declared:
        return {"probs": floats(-1, 1)} if self.pairwise else super()._predicted()

    def _rows(self, outputs: Arrays) -> list[Any]:
        if not self.pairwise:
            return super()._rows(outputs)
        return self._numbered({"probs": score} for score in outputs["probs"].ravel().tolist())

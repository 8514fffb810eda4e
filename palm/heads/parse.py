"""A dependency tree over a sentence's words."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from palm.attrs import IGNORE
from palm.backbones.backbone import Tensors
from palm.heads.head import Loss
from palm.heads.layers import check_target, merged
from palm.heads.word_factors import PADDLE, WordFactors, total
from palm.runtime import Tensor, nn, paddle
from palm.targets import Target, Trees
from palm.targets.trees.scorer import score_arcs, score_labels


class Parse(WordFactors):
    """Each word chooses its head among a window's words, and then the label of that arc."""

    target_type = "parse"
    label_axes = {"verdict": (1,)}

    def __init__(self, target: Target | str = "deprel", **options: Any) -> None:
        super().__init__(target, **options)
        check_target(self, Trees)

    def start_of(self, name: str, shape: Sequence[int]) -> float:
        return {"reaches": 0.0, "distances": 0.3, "verdict": 0.05}.get(name, 1.0)

    def loss(self, outputs: Tensors, labels: Tensors) -> dict[str, Loss]:
        words, heads, kinds = (labels[key].numpy() for key in ("words", "heads", "labels"))
        arcs, relations, is_word = [], [], words != IGNORE
        for window, given in self.windows(outputs, is_word):
            its_heads, its_kinds = heads[window, is_word[window]], kinds[window, is_word[window]]
            if len(known := np.flatnonzero(its_heads != IGNORE)):
                arcs.append(_summed(score_arcs(given, PADDLE), its_heads))
                logits = score_labels(given, PADDLE, known, its_heads[known])
                relations.append(_summed(merged(logits, self.target), its_kinds[known]))
        count = int((heads != IGNORE).sum())
        return {"heads": total(arcs, count), "relations": total(relations, count)}


def _summed(logits: Tensor, wanted: np.ndarray) -> Tensor:
    return nn.functional.cross_entropy(
        logits, paddle.to_tensor(wanted), ignore_index=IGNORE, reduction="sum"
    )

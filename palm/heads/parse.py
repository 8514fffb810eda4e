"""A dependency tree over a sentence's words."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from palm.attrs import IGNORE, Arrays
from palm.backbones.backbone import Tensors
from palm.heads.head import Loss
from palm.heads.layers import check_target, merged
from palm.heads.losses import count_labels
from palm.heads.word_factors import PADDLE, WordFactors, total, word_places
from palm.runtime import Tensor, nn, paddle
from palm.runtime.devices import full_precision
from palm.runtime.transfers import on_host
from palm.targets import Target, Trees
from palm.targets.trees.scorer import score_arcs, score_labels

_NO_WORD = -1e9


class Parse(WordFactors):
    """Each word chooses its head among a window's words, and then the label of that arc."""

    target_type = "parse"
    label_axes = {"verdict": (1,)}

    def __init__(self, target: Target | str = "deprel", **options: Any) -> None:
        super().__init__(target, **options)
        check_target(self, Trees)

    def start_of(self, name: str, shape: Sequence[int]) -> float:
        return {"reaches": 0.0, "distances": 0.3, "verdict": 0.05}.get(name, 1.0)

    def loss_counts(self, labels: Arrays) -> dict[str, float]:
        return dict.fromkeys(("heads", "relations"), count_labels(labels["heads"]))

    @full_precision()
    def loss(self, outputs: Tensors, labels: Tensors) -> dict[str, Loss]:
        arrays = {key: on_host(labels[key]) for key in ("words", "heads", "labels")}
        places = word_places(arrays["words"] != IGNORE)
        words, heads, kinds = (array.ravel()[places] for array in arrays.values())
        arcs = relations = None
        if len(known := np.flatnonzero(heads != IGNORE)):
            given = self.of_words(outputs, places)
            no_word = np.where(words == IGNORE, np.float32(_NO_WORD), np.float32(0))[:, None]
            arcs = _summed(score_arcs(given, PADDLE) + paddle.to_tensor(no_word), heads)
            given["arguments"] = given["arguments"].flatten(0, 1)
            their_heads = known - known % heads.shape[1] + heads.ravel()[known]
            logits = score_labels(given, PADDLE, known, their_heads)
            relations = _summed(merged(logits, self.target), kinds.ravel()[known])
        return {"heads": total(arcs, len(known)), "relations": total(relations, len(known))}


def _summed(logits: Tensor, wanted: np.ndarray) -> Tensor:
    return nn.functional.cross_entropy(
        logits, paddle.to_tensor(wanted), ignore_index=IGNORE, reduction="sum"
    )

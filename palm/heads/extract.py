"""Spans that may nest or overlap, and relations between them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from palm.attrs import IGNORE
from palm.backbones.backbone import Tensors
from palm.errors import PalmError
from palm.heads.head import Loss
from palm.heads.layers import check_target, merged
from palm.heads.stack import Stack
from palm.heads.word_factors import PADDLE, WordFactors, total
from palm.runtime import Tensor, nn, paddle
from palm.targets import Extractions, Target
from palm.targets.extractions.scorer import SpanScorer, candidate_pairs
from palm.targets.extractions.search import candidate_spans

_SPREADS = {
    "roles": 0.0,
    "shapes": 0.0,
    "types": 0.3,
    "layouts": 0.2,
    "mixer": 0.1,
    "verdict": 0.05,
}
_RARE, _UNSEEN = -2.0, -7.0
"""The first logit of a span or a relation, and of a relation between types that never have it."""


class Extract(WordFactors):
    """A yes or no for each label of each run of words, and for each relation of two spans.

    Relations are taught on the gold spans, and answered for those that were found.
    """

    target_type = "extract"
    target: Extractions
    label_axes = {
        "roles": (2,),
        "shapes": (2,),
        "widths": (1,),
        "types": (0,),
        "signatures": (0, 1),
    }
    permissions = ("signatures",)
    paces = {"shapes": 32.0}
    other_label_axes = {"relation_labels": {"verdict": (1,), "signatures": (2,)}}

    def __init__(self, target: Target | str = "label", **options: Any) -> None:
        super().__init__(target, **options)
        check_target(self, Extractions)

    def start_of(self, name: str, shape: Sequence[int]) -> float | np.ndarray:
        if name == "widths":
            return np.full(shape, _RARE)
        if name == "signatures":
            return np.where(self.target.seen_signatures(), _RARE, _UNSEEN)
        return _SPREADS.get(name, 1.0)

    def as_stack(self) -> Stack:
        raise PalmError(
            "neither library scores spans or relations. Export it with `--format onnx` or, for "
            "spans that never overlap, train it with `type: tag`"
        )

    def loss(self, outputs: Tensors, labels: Tensors) -> dict[str, Loss]:
        """Both are sums over all candidates, and count the words."""
        arrays = {name: labels[name].numpy() for name in self.target.label_attrs}
        is_word = arrays["shapes"] != IGNORE
        of_spans, of_relations, related_words = [], [], 0
        for window, given in self.windows(outputs, is_word):
            shapes = arrays["shapes"][window, is_word[window]]
            scorer = SpanScorer(given, PADDLE, shapes)
            spans, ends = _listed(arrays["spans"][window]), np.full(len(shapes), len(shapes))
            firsts, lasts = candidate_spans(ends, self.target.max_span_length)
            logits = merged(scorer.spans(firsts, lasts), self.target)
            of_spans.append(_summed(logits, firsts, lasts, spans))
            if "related" in arrays and arrays["related"][window] == 1:
                related_words += len(shapes)
                heads, tails = candidate_pairs(spans, ends)
                if len(heads):
                    logits = scorer.relations_of(spans)(heads, tails)
                    logits = merged(logits, self.target, "relation_labels")
                    wanted = _listed(arrays["relations"][window])
                    of_relations.append(_summed(logits, heads, tails, wanted))
        losses = {"spans": total(of_spans, int(is_word.sum()))}
        if self.target.relation_labels:
            losses["relations"] = total(of_relations, related_words)
        return losses


def _listed(padded: np.ndarray) -> np.ndarray:
    return padded[padded[:, 0] != IGNORE]


def _summed(logits: Tensor, ones: np.ndarray, others: np.ndarray, wanted: np.ndarray) -> Tensor:
    """The loss of candidates (one, other), where `wanted` lists (one, other, label)."""
    rows = np.full((ones.max() + 1, others.max() + 1), -1)
    rows[ones, others] = np.arange(len(ones))
    marks = np.zeros(logits.shape, np.float32)
    marks[rows[wanted[:, 0], wanted[:, 1]], wanted[:, 2]] = 1
    return nn.functional.binary_cross_entropy_with_logits(
        logits, paddle.to_tensor(marks), reduction="sum"
    )

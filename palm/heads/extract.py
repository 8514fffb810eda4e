"""Spans that may nest or overlap, and relations between them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from palm.attrs import IGNORE, Arrays
from palm.backbones.backbone import Tensors
from palm.errors import PalmError
from palm.heads.head import Loss
from palm.heads.layers import check_target, merged
from palm.heads.stack import Stack
from palm.heads.word_factors import PADDLE, WordFactors, total, word_places
from palm.runtime import Tensor, nn, paddle
from palm.runtime.devices import full_precision
from palm.runtime.transfers import on_host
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

    def loss_counts(self, labels: Arrays) -> dict[str, float]:
        """Both losses are sums over all candidates, and count the words."""
        words = (labels["shapes"] != IGNORE).sum(axis=1)
        counts = {"spans": float(words.sum())}
        if self.target.relation_labels:
            counts["relations"] = float(words[labels["related"] == 1].sum())
        return counts

    @full_precision()
    def loss(self, outputs: Tensors, labels: Tensors) -> dict[str, Loss]:
        arrays = {name: on_host(labels[name]) for name in self.target.label_attrs}
        counts = Extract.loss_counts(self, arrays)
        sums = self._sums(outputs, arrays) if counts["spans"] else {}
        return {name: total(sums.get(name), count) for name, count in counts.items()}

    def _sums(self, outputs: Tensors, labels: Arrays) -> dict[str, Tensor]:
        """All windows at once. Words and spans are numbered through the batch."""
        places = word_places(labels["shapes"] != IGNORE)
        shapes = labels["shapes"].ravel()[places]
        scorer = SpanScorer(self.of_words(outputs, places.ravel()), PADDLE, shapes)
        starts = np.arange(0, shapes.size, shapes.shape[1])
        ends = (starts + (shapes != IGNORE).sum(axis=1)).repeat(shapes.shape[1])
        firsts, lasts = candidate_spans(ends, self.target.max_span_length)
        logits = merged(scorer.spans(firsts, lasts), self.target)
        sums = {"spans": _summed(logits, firsts, lasts, _listed(labels["spans"], starts))}
        if not self.target.relation_labels:
            return sums
        related = labels["related"] == 1
        spans = _listed(labels["spans"][related], starts[related])
        heads, tails = candidate_pairs(spans, ends)
        if len(heads):
            logits = merged(
                scorer.relations_of(spans)(heads, tails), self.target, "relation_labels"
            )
            each = (labels["spans"][related, :, 0] != IGNORE).sum(axis=1)
            wanted = _listed(labels["relations"][related], each.cumsum() - each)
            sums["relations"] = _summed(logits, heads, tails, wanted)
        return sums


def _listed(padded: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """All windows' rows of (one, other, label), with their offset added to the first two."""
    return (padded + offsets[:, None, None] * [1, 1, 0])[padded[..., 0] != IGNORE]


def _summed(logits: Tensor, ones: np.ndarray, others: np.ndarray, wanted: np.ndarray) -> Tensor:
    """The loss of candidates (one, other), where `wanted` lists (one, other, label)."""
    base = others.max() + 1
    keys = ones * base + others
    order = np.argsort(keys)
    rows = order[np.searchsorted(keys, wanted[:, 0] * base + wanted[:, 1], sorter=order)]
    marks = np.zeros(logits.shape, np.float32)
    marks[rows, wanted[:, 2]] = 1
    return nn.functional.binary_cross_entropy_with_logits(
        logits, paddle.to_tensor(marks), reduction="sum"
    )

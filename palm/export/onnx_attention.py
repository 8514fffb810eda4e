"""The index tables of attention in an ONNX graph, which all layers of one reach share."""

from collections.abc import Callable, Hashable
from copy import copy
from typing import Protocol

import numpy as np
from onnx import TensorProto

from palm.export.onnx_graph import Value, integers
from palm.kernels.interface import MASKED_SCORE
from palm.kernels.spacing import DistanceBias, Spacing

_ZERO, _ONE = np.int64(0), np.int64(1)


class Batch(Protocol):
    """What an `OnnxLayout` knows."""

    op: Callable[..., str]
    real: str
    tokens: str
    places: str
    columns: str
    length: str


class Frame:
    """Where the queries, keys, values and context lie, if each head's vector is a row.

    One Gather then both pads and transposes, to [B, heads, T, size]. With a `reach` it also cuts
    each row into stretches, [B, S, heads, Q or K, size], as the plain kernels do.
    """

    def __init__(self, batch: Batch, count: int, reach: int) -> None:
        self.op, self.reach, self._kept = batch.op, reach, dict[Hashable, str]()
        op, heads, each = self.op, np.int64(count), np.arange(count, dtype=np.int64)
        self.asking = self.seen = op("Range", _ZERO, batch.length, _ONE)
        stretches: Value = _ONE
        queries = batch.length
        if reach:
            stretches, queries = self._cut(batch.length, np.int64(reach))

        def pick(table: str, places: str, *axes: int) -> str:
            picked = op("Gather", table, places, axis=1) if reach else table
            return op("Unsqueeze", picked, integers(*axes))

        first = op("Mul", batch.tokens, 3 * heads)
        self.qkv_rows = [
            op("Add", pick(first, places, -2), each[:, None] + part * heads)
            for part, places in enumerate((self.asking, self.seen, self.seen))
        ]
        stretch = op("Mul", op("Div", batch.places, batch.length), stretches)
        stretch = op("Add", stretch, op("Div", batch.columns, queries))
        first = op("Mul", op("Mul", stretch, heads), queries)
        first = op("Unsqueeze", op("Add", first, op("Mod", batch.columns, queries)), integers(1))
        self.context_rows = op("Add", first, op("Mul", queries, each))
        hidden = pick(op("Sub", np.float32(1), batch.real), self.seen, -3, -2)
        if reach:
            beyond = op("Greater", op("Abs", self._distances()), np.int64(reach))
            hidden = op("Add", hidden, op("Cast", beyond, to=TensorProto.FLOAT))
        self.hidden = op("Mul", hidden, np.float32(MASKED_SCORE))

    def copy(self) -> "Frame":
        other = copy(self)
        other._kept = dict(self._kept)
        return other

    def scores(self, query: str, key: str, bias: DistanceBias | None) -> str:
        op, order = self.op, [0, 1, 2, 4, 3] if self.reach else [0, 1, 3, 2]
        added = self.hidden
        if bias is not None:
            added = self._once(id(bias.table), lambda: op("Add", self.hidden, self._biases(bias)))
        return op("Add", op("MatMul", query, op("Transpose", key, perm=order)), added)

    def turn(self, query: str, key: str, spacing: Spacing, size: int) -> tuple[str, str]:
        op, frequencies = self.op, spacing.frequencies(size)
        # The first half turns the other way, which leaves its cosines as they are.
        signed = np.concatenate([-frequencies, frequencies])

        def wave(kind: str, places: str) -> str:
            at = op("Unsqueeze", op("Cast", places, to=TensorProto.FLOAT), integers(-3, -1))
            return op(kind, op("Mul", at, signed))

        def turned(vectors: str, places: str) -> str:
            cos = self._once(("Cos", places, spacing.rotary_base), lambda: wave("Cos", places))
            sin = self._once(("Sin", places, spacing.rotary_base), lambda: wave("Sin", places))
            halves = [
                op("Slice", vectors, integers(start), integers(start + size // 2), integers(-1))
                for start in (size // 2, 0)
            ]
            swapped = op("Concat", *halves, axis=-1)
            return op("Add", op("Mul", vectors, cos), op("Mul", swapped, sin))

        return turned(query, self.asking), turned(key, self.seen)

    def _cut(self, length: str, reach: np.int64) -> tuple[str, str]:
        """Set the places [S, Q] that ask and [S, K] that they may see. Gives S and Q."""
        op = self.op
        count = op("Div", op("Add", length, reach - 1), reach)
        last = op("Sub", length, _ONE)
        each, span = op("Div", op("Add", last, count), count), op("Min", length, 3 * reach)
        firsts = op("Unsqueeze", op("Mul", op("Range", _ZERO, count, _ONE), each), integers(1))
        lowest = op("Min", op("Max", op("Sub", firsts, reach), _ZERO), op("Sub", length, span))
        self.asking = op("Min", op("Add", firsts, op("Range", _ZERO, each, _ONE)), last)
        self.seen = op("Add", lowest, op("Range", _ZERO, span, _ONE))
        return count, each

    def _distances(self) -> str:
        """With an axis for the heads."""
        asking = self.op("Unsqueeze", self.asking, integers(-3, -1))
        return self.op("Sub", asking, self.op("Unsqueeze", self.seen, integers(-3, -2)))

    def _biases(self, bias: DistanceBias) -> str:
        op, farthest = self.op, np.int64(bias.farthest)
        by_head = bias.table.numpy()[bias.buckets].T
        middles = np.arange(len(by_head), dtype=np.int64) * len(bias.buckets) + farthest
        clipped = op("Clip", self._distances(), -farthest, farthest)
        return op("Gather", by_head.ravel(), op("Add", clipped, middles[:, None, None]))

    def _once(self, key: Hashable, make: Callable[[], str]) -> str:
        if key not in self._kept:
            self._kept[key] = make()
        return self._kept[key]

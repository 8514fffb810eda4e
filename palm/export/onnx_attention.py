"""The index tables of attention in an ONNX graph, which all layers of one reach share."""

from collections.abc import Callable, Hashable
from copy import copy
from typing import Protocol

import numpy as np
from onnx import TensorProto

from palm.export.onnx_graph import integers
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
    """Where the queries, keys, values and context lie.

    One Gather pads each of the first three, to [T, B, heads, size]. With a `reach` it also cuts
    each row into stretches, [Q or K, B, S, heads, size], as the plain kernels do. ONNX Runtime's
    products read that order as it lies, so the transposes before them copy nothing.
    """

    def __init__(self, batch: Batch, count: int, reach: int) -> None:
        self.op, self.reach, self._kept = batch.op, reach, dict[Hashable, str]()
        self._heads = count
        op, heads, each = self.op, np.int64(count), np.arange(count, dtype=np.int64)
        self.asking = self.seen = op("Range", _ZERO, batch.length, _ONE)
        # Each token's place among the queries of its stretch, and that stretch's first place.
        queries, column, start = batch.length, batch.columns, op("Sub", batch.places, batch.columns)
        if reach:
            stretches, queries = self._cut(batch.length, np.int64(reach))
            stretch = op("Mul", op("Div", batch.places, batch.length), stretches)
            start = op("Mul", op("Add", stretch, op("Div", column, queries)), queries)
            column = op("Mod", column, queries)
        first = op("Unsqueeze", op("Add", op("Mul", start, heads), column), integers(1))
        self.context_rows = op("Add", first, op("Mul", queries, each))

        def pick(table: str, places: str) -> str:
            return op("Gather", table, places, axis=1) if reach else table

        first, order = op("Mul", batch.tokens, np.int64(3)), [2, 0, 1] if reach else [1, 0]
        asking, seen = (
            op("Transpose", pick(first, p), perm=order) for p in (self.asking, self.seen)
        )
        self.qkv_rows = [asking, op("Add", seen, _ONE), op("Add", seen, np.int64(2))]
        hidden = pick(op("Sub", np.float32(1), batch.real), self.seen)
        hidden = op("Unsqueeze", hidden, integers(-3, -2))
        if reach:
            beyond = op("Greater", op("Abs", self._distances()), np.int64(reach))
            hidden = op("Add", hidden, op("Cast", beyond, to=TensorProto.FLOAT))
        self.hidden = op("Mul", hidden, np.float32(MASKED_SCORE))
        if not reach:  # A row for each query, as long runs of numbers are added more quickly.
            rows = op("Shape", op("Unsqueeze", batch.real, integers(1, 3)))
            self.hidden = op("Expand", self.hidden, rows)

    def copy(self) -> "Frame":
        other = copy(self)
        other._kept = dict(self._kept)
        return other

    def attend(self, query: str, key: str, value: str, bias: DistanceBias | None) -> str:
        """The context, as [B, heads, T, size] or [B, S, heads, Q, size]."""
        op, added = self.op, self.hidden
        *batch, last = range(1, 5 if self.reach else 4)
        if bias is not None:
            added = self._once(id(bias.table), lambda: op("Add", self.hidden, self._biases(bias)))
        query, value = (op("Transpose", part, perm=[*batch, 0, last]) for part in (query, value))
        scores = op("MatMul", query, op("Transpose", key, perm=[*batch, last, 0]))
        return op("MatMul", op("Softmax", op("Add", scores, added), axis=-1), value)

    def turn(self, query: str, key: str, spacing: Spacing, size: int) -> tuple[str, str]:
        op, frequencies = self.op, spacing.frequencies(size)
        # The first half turns the other way, which leaves its cosines as they are.
        signed = np.concatenate([-frequencies, frequencies])

        def wave(kind: str, places: str) -> str:
            at = op("Transpose", op("Cast", places, to=TensorProto.FLOAT))
            angles = op("Mul", op("Unsqueeze", at, integers(1, -2, -1)), signed)
            return op("Expand", op(kind, angles), integers(self._heads, size))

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

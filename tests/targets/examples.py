"""Rows and examples made by hand, with one token for each word."""

import re

import numpy as np

from palm.data.example import NO_OFFSET, Example, Window
from palm.data.row import Row, Source


def rows_of(values, column="label", **source):
    shared = Source("data", **source)
    return [Row({column: value}, shared, line) for line, value in enumerate(values, 1)]


def trained(target, values, **source):
    for row in rows_of(values, target.label, **source):
        target.observe(row)
    target.settle()
    return target


def example(value, text="", column="label", per_window=100, source=None):
    offsets = [found.span() for found in re.finditer(r"\S+", text)]
    windows = []
    for first in range(0, len(offsets) or 1, per_window):
        count = len(offsets[first : first + per_window])
        size = count + 2
        windows.append(Window([1] * size, [0] * size, first, list(range(1, count + 1))))
    row = Row({column: value}, source or Source("data"), 7)
    return Example(row, windows, text, [text[a:b] for a, b in offsets], offsets)


def question(answers, passage, room=100, stride=100, **columns):
    offsets = [found.span() for found in re.finditer(r"\S+", passage)]
    windows = []
    for first in range(0, max(len(offsets) - room, 0) + stride, stride):
        own = [NO_OFFSET] * 3 + offsets[first : first + room] + [NO_OFFSET]
        windows.append(Window([1] * len(own), [0] * len(own), offsets=own))
    return Example(Row({"answers": answers, **columns}, Source("data"), 7), windows, passage)


def notes(item):
    return "\n".join(item.row.source.warnings())


def random_outputs(target, example):
    draw = np.random.default_rng(0)

    def of(window, attr):
        sizes = [len(window.ids) if axis == "tokens" else axis for axis in attr.shape]
        return draw.normal(size=[size for size in sizes if size != "batch"]).astype("float32")

    attrs = target.output_attrs
    return [{name: of(window, attr) for name, attr in attrs.items()} for window in example.windows]

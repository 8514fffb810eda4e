"""What heads that score pairs of words have in common. `targets/word_scoring.py` has why."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from palm.attrs import BATCH, TOKEN_IDS
from palm.backbones.backbone import Backbone, Tensors
from palm.heads.head import Head, Loss
from palm.heads.layers import TOKEN_VECTORS
from palm.runtime import Tensor, nn, paddle
from palm.targets.words.scoring import Library

PADDLE = Library(
    lambda values, rows: paddle.gather(values, paddle.to_tensor(rows)),
    paddle.to_tensor,
    lambda values: values.mT,
)

_CONTEXT = 256
_TABLE_PACE = 8.0


class WordFactors(Head):
    """Gives the target's outputs: a dense layer for each vector, and a parameter for each table.

    The vectors are read from each token, and from a layer over it and its two neighbours.
    """

    inputs = {**TOKEN_VECTORS, "mask": TOKEN_IDS}
    eager_loss = True
    paces: Mapping[str, float] = {}
    """What scales a table, if not the usual. Its entry is one weight where a token's vector has
    hundreds, so it must move faster to count as much."""

    def start_of(self, name: str, shape: Sequence[int]) -> float | np.ndarray:
        """A table's first values; or the spread of those, or of a vector's, to draw them with."""
        return 1.0

    def build(self, backbone: Backbone) -> None:
        self.context = nn.Linear(3 * backbone.hidden_size, _CONTEXT)
        width = backbone.hidden_size + _CONTEXT
        self.vectors, self.tables = [], []
        for name, attr in self.target.output_attrs.items():
            shape = [size for size in attr.shape if isinstance(size, int)]
            start = self.start_of(name, shape)
            if BATCH in attr.shape:
                self.vectors.append((name, shape))
                # The last row is the bias.
                shape, start = [width + 1, *shape], start / math.sqrt(width)
            else:
                self.tables.append(name)
                start = start / self.paces.get(name, _TABLE_PACE)
            drawn = paddle.randn(shape) * start if isinstance(start, float) else start
            first = nn.initializer.Assign(np.array(drawn, np.float32))
            self.add_parameter(name, self.create_parameter(shape, default_initializer=first))

    def forward(self, inputs: Tensors) -> dict[str, Tensor]:
        real = inputs["mask"].astype("float32").unsqueeze(-1)
        tokens = self.dropout(inputs["tokens"]) * real
        edge = tokens[:, :1] * 0.0
        before = paddle.concat([edge, tokens[:, :-1]], axis=1)
        after = paddle.concat([tokens[:, 1:], edge], axis=1)
        context = nn.functional.relu(self.context(paddle.concat([before, tokens, after], axis=2)))
        features = paddle.concat([tokens, self.dropout(context), real], axis=2)
        outputs = {}
        for name, shape in self.vectors:
            weight = getattr(self, name).reshape([-1, math.prod(shape)])
            outputs[name] = paddle.matmul(features, weight).reshape([0, 0, *shape])
        for name in self.tables:
            outputs[name] = getattr(self, name) * self.paces.get(name, _TABLE_PACE)
        return outputs

    def of_words(self, outputs: Tensors, places: np.ndarray) -> dict[str, Tensor]:
        """The tables, and the vectors at some `places` among all the batch's tokens."""
        index = paddle.to_tensor(places.ravel())
        vectors = {
            name: paddle.gather(outputs[name].flatten(0, 1), index).reshape([*places.shape, *shape])
            for name, shape in self.vectors
        }
        tables = {name: outputs[name] for name in self.tables}
        return {name: values.astype("float32") for name, values in (tables | vectors).items()}


def word_places(is_word: np.ndarray) -> np.ndarray:
    """[windows, words]: where each word starts among all tokens. Other tokens fill up the rows.

    Args:
        is_word: [windows, tokens], true at the first token of each word.
    """
    order = np.argsort(~is_word, axis=1, kind="stable")[:, : max(is_word.sum(axis=1).max(), 1)]
    return order + np.arange(len(is_word))[:, None] * is_word.shape[1]


def total(summed: Tensor | None, count: float) -> Loss:
    return Loss(paddle.zeros([]) if summed is None else summed, paddle.full([], count, "float32"))

"""A bidirectional LSTM over word-piece vectors that are learned from scratch."""

from collections.abc import Mapping

import paddle
from paddle import Tensor, nn

import palm


class BiLSTM(palm.Backbone):
    """Each direction has half of `hidden_size`. The pooled vector is the mean of the tokens'."""

    def __init__(
        self, *, vocab_size: int, hidden_size: int = 256, layers: int = 1, dropout: float = 0.1
    ) -> None:
        super().__init__()
        if hidden_size % 2:
            raise palm.PalmError(f"`hidden_size` is {hidden_size}. Two directions need it even.")
        self.hidden_size = hidden_size
        self.words = nn.Embedding(vocab_size, hidden_size, weight_attr=nn.initializer.Normal())
        self.segments = nn.Embedding(2, hidden_size)
        self.layers = nn.LayerList([BothWays(hidden_size) for _ in range(layers)])
        self.dropout = nn.Dropout(dropout)

    def forward(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        mask = inputs["attention_mask"]
        tokens = self.words(inputs["input_ids"]) + self.segments(inputs["token_type_ids"])
        for layer in self.layers:
            tokens = layer(self.dropout(tokens), mask)
        real = mask.astype("float32").unsqueeze(-1)
        tokens = tokens * real
        return {
            "tokens": tokens,
            "mask": mask,
            "pooled": tokens.sum(axis=1) / real.sum(axis=1).clip(min=1),
            "embedding_table": self.words.weight,
        }


class BothWays(nn.Layer):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.rightward = nn.LSTM(width, width // 2)
        self.leftward = nn.LSTM(width, width // 2)

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        mirrored = self.leftward(mirror(tokens, mask))[0]
        return paddle.concat([self.rightward(tokens)[0], mirror(mirrored, mask)], axis=-1)


def mirror(vectors: Tensor, mask: Tensor) -> Tensor:
    """Reverse each row's real tokens. Its padding stays last, so neither direction reads it."""
    positions = paddle.ones_like(mask).cumsum(axis=1) - 1
    sources = paddle.where(mask == 1, mask.sum(axis=1, keepdim=True) - 1 - positions, positions)
    rows = paddle.ones_like(mask).cumsum(axis=0) - 1
    return paddle.gather_nd(vectors, paddle.stack([rows, sources], axis=-1))

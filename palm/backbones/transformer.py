"""The one transformer encoder that every supported family loads into."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from palm.backbones.backbone import Backbone, Tensors
from palm.errors import PalmError, suggest
from palm.kernels import ACTIVATIONS, Kernels, Layout, choose_kernels
from palm.runtime import Tensor, nn, paddle

POOLINGS = ("mean", "first", "pooler")

_blank = ContextVar("blank", default=False)


@contextmanager
def blank_weights() -> Iterator[None]:
    """Encoders made in this block start from zeros, which saves seconds if weights are loaded."""
    token = _blank.set(True)
    try:
        yield
    finally:
        _blank.reset(token)


class Transformer(Backbone):
    """A BERT-style encoder, with a norm after each residual sum.

    Args:
        intermediate_size: The feed-forward width; four times `hidden_size` by default.
        max_positions: The rows of the position table, `position_offset` included.
        position_offset: The first token's position. If above 0, positions are counted as in
            RoBERTa: over the tokens whose id is not the padding id, `position_offset - 1`.
        token_types: The rows of the segment table. With 0 there is none; with 1, all use row 0.
        task_types: The rows of ERNIE's task table, of which row 0 is added.
        attention_dropout: The rate on attention weights; `dropout` by default.
        pooling: "mean" of the tokens, the "first" token, or BERT's "pooler" on the first token.
    """

    def __init__(
        self,
        *,
        vocab_size: int,
        hidden_size: int,
        layers: int,
        attention_heads: int,
        intermediate_size: int | None = None,
        max_positions: int = 512,
        position_offset: int = 0,
        token_types: int = 2,
        task_types: int = 0,
        activation: str = "gelu",
        epsilon: float = 1e-12,
        dropout: float = 0.1,
        attention_dropout: float | None = None,
        pooling: str = "mean",
        initializer_range: float = 0.02,
    ) -> None:
        super().__init__()
        inner = 4 * hidden_size if intermediate_size is None else intermediate_size
        attention_dropout = dropout if attention_dropout is None else attention_dropout
        _check_sizes(0, position_offset=position_offset, layers=layers)
        _check_sizes(0, token_types=token_types, task_types=task_types)
        _check_sizes(1, vocab_size=vocab_size, attention_heads=attention_heads)
        _check_sizes(1, hidden_size=hidden_size, intermediate_size=inner)
        _check_sizes(position_offset + 1, max_positions=max_positions)
        _check_rates(dropout=dropout, attention_dropout=attention_dropout)
        _check_rates(initializer_range=initializer_range)
        _check_choice("activation", activation, ACTIVATIONS)
        _check_choice("pooling", pooling, POOLINGS)
        if not isinstance(epsilon, int | float) or not 0 < epsilon <= 1e-3:
            raise PalmError(f"The backbone's epsilon is {epsilon!r}. Give one in (0, 0.001].")
        if hidden_size % attention_heads:
            raise PalmError(
                f"The backbone's hidden_size ({hidden_size}) must be a multiple of its "
                f"attention_heads ({attention_heads})."
            )

        self.vocab_size, self.hidden_size = vocab_size, hidden_size
        self.attention_heads = attention_heads
        self.position_offset = position_offset
        self.max_length: int = max_positions - position_offset
        self.activation, self.epsilon, self.pooling = activation, epsilon, pooling
        self.dropout, self.attention_dropout = dropout, attention_dropout
        self.pretrained: Path | None = None
        self._kernels: Kernels | None = None

        start = nn.initializer.Normal(std=initializer_range)
        if _blank.get():
            start = nn.initializer.Constant(0.0)
        self.embeddings = _Embeddings(
            hidden_size,
            start,
            words=vocab_size,
            positions=max_positions,
            token_types=token_types,
            tasks=task_types,
        )
        self.layers = nn.LayerList([_Block(hidden_size, inner, start) for _ in range(layers)])
        if pooling == "pooler":
            self.pooler = _dense(hidden_size, hidden_size, start)

    @property
    def kernels(self) -> Kernels:
        if not paddle.in_dynamic_mode():  # Only these can be traced.
            return choose_kernels("padded")
        if self._kernels is None:
            self._kernels = choose_kernels("auto")
        return self._kernels

    def use_kernels(self, kernels: Kernels) -> None:
        self._kernels = kernels

    def forward(self, inputs: Tensors) -> dict[str, Tensor]:
        layout = self.kernels.layout(inputs["attention_mask"])
        hidden = self._embed(inputs, layout)
        for layer in self.layers:
            hidden = self._transform(hidden, layer, layout)
        tokens = layout.unpack(hidden)
        pooled = layout.mean(hidden) if self.pooling == "mean" else tokens[:, 0]
        if self.pooling == "pooler":
            pooled = paddle.tanh(self.pooler(pooled))
        return {
            "tokens": tokens,
            "mask": inputs["attention_mask"],
            "pooled": pooled,
            "embedding_table": self.embeddings.words,
        }

    def embed(self, inputs: Tensors) -> Tensor:
        """What the first layer reads, as [B, T, H]."""
        layout = self.kernels.layout(inputs["attention_mask"])
        return layout.unpack(self._embed(inputs, layout))

    def depth_of(self, parameter: str) -> int:
        part, _, rest = parameter.partition(".")
        if part == "layers":
            return len(self.layers) - 1 - int(rest.partition(".")[0])
        return len(self.layers) if part == "embeddings" else 0

    def _embed(self, inputs: Tensors, layout: Layout) -> Tensor:
        ids, tables = inputs["input_ids"], self.embeddings
        if paddle.in_dynamic_mode() and ids.shape[1] > self.max_length:
            raise PalmError(
                f"A batch is {ids.shape[1]} tokens long, but the backbone has positions for "
                f"{self.max_length}. Set the reader's max_length to {self.max_length} or less."
            )
        words = layout.pack(ids)
        lookups = [(tables.words, words), (tables.positions, layout.pack(self._positions(ids)))]
        if tables.token_types is not None:
            types = words * 0
            if tables.token_types.shape[0] > 1:
                types = layout.pack(inputs["token_type_ids"])
            lookups.append((tables.token_types, types))
        if tables.tasks is not None:
            lookups.append((tables.tasks, words * 0))
        dropout = self.dropout if self.training else 0.0
        return self.kernels.embed(lookups, tables.norm, epsilon=self.epsilon, dropout=dropout)

    def _positions(self, ids: Tensor) -> Tensor:
        padding_id = self.position_offset - 1
        counted = (ids != padding_id).astype(ids.dtype)
        return counted.cumsum(1) * counted + padding_id

    def _transform(self, hidden: Tensor, layer: "_Block", layout: Layout) -> Tensor:
        kernels, epsilon = self.kernels, self.epsilon
        dropout = self.dropout if self.training else 0.0
        attention_dropout = self.attention_dropout if self.training else 0.0
        context = kernels.attend(
            hidden, layer.qkv, layout, heads=self.attention_heads, dropout=attention_dropout
        )
        hidden = kernels.dense_add_norm(
            context, layer.attention_output, hidden, layer.attention_norm,
            epsilon=epsilon, dropout=dropout,
        )  # fmt: skip
        expanded = kernels.dense_activation(hidden, layer.expand, self.activation)
        return kernels.dense_add_norm(
            expanded, layer.contract, hidden, layer.output_norm, epsilon=epsilon, dropout=dropout
        )


class _Embeddings(nn.Layer):
    def __init__(self, width: int, start: nn.initializer.Initializer, **rows: int) -> None:
        super().__init__()
        for name, count in rows.items():
            table = None
            if count:
                table = self.create_parameter([count, width], default_initializer=start)
            setattr(self, name, table)
        self.norm = nn.LayerNorm(width)


class _Block(nn.Layer):
    def __init__(self, width: int, inner: int, start: nn.initializer.Initializer) -> None:
        super().__init__()
        self.qkv = _dense(width, 3 * width, start)
        self.attention_output = _dense(width, width, start)
        self.attention_norm = nn.LayerNorm(width)
        self.expand = _dense(width, inner, start)
        self.contract = _dense(inner, width, start)
        self.output_norm = nn.LayerNorm(width)


def _dense(inputs: int, outputs: int, start: nn.initializer.Initializer) -> nn.Linear:
    return nn.Linear(inputs, outputs, weight_attr=paddle.ParamAttr(initializer=start))


def _check_sizes(least: int, **sizes: object) -> None:
    for name, size in sizes.items():
        if not isinstance(size, int) or isinstance(size, bool) or size < least:
            raise PalmError(
                f"The backbone's {name} is {size!r}. Give a whole number of at least {least}."
            )


def _check_rates(**rates: object) -> None:
    for name, rate in rates.items():
        if not isinstance(rate, int | float) or not 0 <= rate < 1:
            raise PalmError(f"The backbone's {name} is {rate!r}. Give a number from 0 to below 1.")


def _check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise PalmError(f"The backbone's {name} {value!r} is unknown. {suggest(value, choices)}")

"""BERT: its settings, its weights' names, and its block, which other families share."""

from collections.abc import Mapping
from typing import NamedTuple

from palm.backbones.families.family import REQUIRED, Family, Parts, Sizes
from palm.backbones.naming import EMBEDDINGS, Naming
from palm.kernels import BLIND, Kernels, Layout, Spacing
from palm.runtime import Tensor, nn, paddle

# ERNIE's keys are here too, as its oldest settings name no family and so count as BERT's.
_SETTINGS = {
    "vocab_size": (("vocab_size",), REQUIRED),
    "hidden_size": (("hidden_size",), REQUIRED),
    "layers": (("num_hidden_layers",), REQUIRED),
    "attention_heads": (("num_attention_heads",), REQUIRED),
    "intermediate_size": (("intermediate_size",), 0),
    "max_positions": (("max_position_embeddings",), 512),
    "token_types": (("sent_type_vocab_size", "type_vocab_size"), 2),
    "task_types": (("task_type_vocab_size",), 3),
    "epsilon": (("layer_norm_eps",), 1e-12),
    "dropout": (("hidden_dropout_prob",), 0.1),
    "attention_dropout": (("attention_probs_dropout_prob",), 0.1),
    "initializer_range": (("initializer_range",), 0.02),
}
_NAMING = Naming(
    tables=EMBEDDINGS,
    embedding_norm="embeddings.LayerNorm",
    pooler="pooler.dense",
    layer="encoder.layer.{}.",
    qkv="attention.self.{}",
    qkv_parts=("query", "key", "value"),
    attention_output="attention.output.dense",
    attention_norm="attention.output.LayerNorm",
    expand="intermediate.dense",
    contract="output.dense",
    output_norm="output.LayerNorm",
    transposed=True,
)


class BlockOptions(NamedTuple):
    """What an encoder tells its blocks for one pass. The rates are 0 in evaluation."""

    heads: int
    activation: str
    epsilon: float
    dropout: float
    attention_dropout: float
    embeddings: nn.Layer
    """Those that the batch started from."""


class Embeddings(nn.Layer):
    """A table that has no `rows` is None."""

    def __init__(self, sizes: Sizes, rows: Mapping[str, int], norm: nn.Layer) -> None:
        super().__init__()
        for name in sizes.tables:
            table = None
            if count := rows.get(name):
                table = self.create_parameter([count, sizes.width], default_initializer=sizes.start)
            setattr(self, name, table)
        self.norm = norm


class Block(nn.Layer):
    """Attention and a feed-forward layer, with a norm after each residual sum."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        width, inner, start = sizes.width, sizes.inner, sizes.start
        self.qkv = dense(width, 3 * width, start)
        self.attention_output = dense(width, width, start)
        self.attention_norm = nn.LayerNorm(width)
        self.expand = dense(width, inner, start)
        self.contract = dense(inner, width, start)
        self.output_norm = nn.LayerNorm(width)

    def spacing(self, embeddings: nn.Layer) -> Spacing:
        return BLIND

    def forward(
        self, tokens: Tensor, layout: Layout, kernels: Kernels, options: BlockOptions
    ) -> Tensor:
        heads, activation, epsilon, dropout, attention_dropout, embeddings = options
        context = kernels.attend(
            tokens, self.qkv, layout,
            heads=heads, dropout=attention_dropout, spacing=self.spacing(embeddings),
        )  # fmt: skip
        tokens = kernels.dense_add_norm(
            context, self.attention_output, tokens, self.attention_norm,
            epsilon=epsilon, dropout=dropout,
        )  # fmt: skip
        expanded = kernels.dense_activation(tokens, self.expand, activation)
        return kernels.dense_add_norm(
            expanded, self.contract, tokens, self.output_norm, epsilon=epsilon, dropout=dropout
        )


def dense(inputs: int, outputs: int, start: nn.initializer.Initializer) -> nn.Linear:
    return nn.Linear(inputs, outputs, weight_attr=paddle.ParamAttr(initializer=start))


def _build(sizes: Sizes) -> Parts:
    embeddings = Embeddings(sizes, sizes.tables, nn.LayerNorm(sizes.width))
    return embeddings, [Block(sizes) for _ in range(sizes.layers)]


BERT = Family("BERT", _SETTINGS, _NAMING, _build)

"""ModernBERT: rotary positions, a norm before each part, a gated feed-forward layer, no biases,
and attention that in most layers sees only the tokens near by."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from palm.backbones.families.bert import BERT, BlockOptions, Embeddings
from palm.backbones.families.family import REQUIRED, Family, Parts, Sizes, setting, unsupported
from palm.errors import PalmError
from palm.kernels import Kernels, Layout, Spacing
from palm.runtime import Tensor, nn, paddle

_SETTINGS = {
    **BERT.settings,
    "intermediate_size": (("intermediate_size",), REQUIRED),
    "max_positions": (("max_position_embeddings",), 8192),
    "token_types": ((), 0),
    "epsilon": (("norm_eps",), 1e-5),
    "dropout": (("mlp_dropout",), 0.0),
    "attention_dropout": (("attention_dropout",), 0.0),
}
_FEATURES = {
    **dict.fromkeys(
        ("attention_bias", "mlp_bias", "norm_bias"), ((False,), "this family with biases")
    ),
    "rope_scaling": ((), "scaled rotary positions"),
    "is_causal": ((False,), "causal attention"),
    # Published models carry keys of BERT's that mean nothing to this family.
    "position_embedding_type": None,
}
_NAMING = replace(
    BERT.naming,
    tables={"words": "embeddings.tok_embeddings.weight"},
    embedding_norm="embeddings.norm",
    layer="layers.{}.",
    qkv="attn.W{}",
    qkv_parts=("qkv",),
    attention_output="attn.Wo",
    attention_norm="attn_norm",
    expand="mlp.Wi",
    contract="mlp.Wo",
    output_norm="mlp_norm",
    final_norm="final_norm",
)
_GLOBAL, _LOCAL = "full_attention", "sliding_attention"


class Block(nn.Layer):
    """The first block's input has just been normed. The last one holds the encoder's final norm,
    so that a task's private layers have their own."""

    def __init__(self, sizes: Sizes, index: int, spacing: Spacing) -> None:
        super().__init__()
        width, self.spacing = sizes.width, spacing

        def dense(inputs: int, outputs: int) -> nn.Linear:
            start = paddle.ParamAttr(initializer=sizes.start)
            return nn.Linear(inputs, outputs, weight_attr=start, bias_attr=False)

        self.attention_norm = _norm(width) if index else None
        self.qkv = dense(width, 3 * width)
        self.attention_output = dense(width, width)
        self.output_norm = _norm(width)
        self.expand = dense(width, 2 * sizes.inner)
        self.contract = dense(sizes.inner, width)
        self.final_norm = _norm(width) if index == sizes.layers - 1 else None

    def forward(
        self, tokens: Tensor, layout: Layout, kernels: Kernels, options: BlockOptions
    ) -> Tensor:
        def normed(vectors: Tensor, norm: nn.Layer | None) -> Tensor:
            return vectors if norm is None else kernels.norm(vectors, norm, epsilon=options.epsilon)

        context = kernels.attend(
            normed(tokens, self.attention_norm), self.qkv, layout,
            heads=options.heads, dropout=options.attention_dropout, spacing=self.spacing,
        )  # fmt: skip
        attended = kernels.dense(context, self.attention_output)
        tokens = kernels.add(tokens, kernels.dropout(attended, options.attention_dropout))
        gated = kernels.dense_gated(
            normed(tokens, self.output_norm), self.expand, options.activation
        )
        fed = kernels.dense(kernels.dropout(gated, options.dropout), self.contract)
        return normed(kernels.add(tokens, fed), self.final_norm)


def _norm(width: int) -> nn.LayerNorm:
    return nn.LayerNorm(width, bias_attr=False)


def _build(sizes: Sizes, *, reaches: Sequence[int], rotary_bases: Sequence[float]) -> Parts:
    """Each layer has a rotary base, and a reach: the tokens that it sees to each side, or 0."""
    if (
        not len(reaches) == len(rotary_bases) == sizes.layers
        or not all(type(reach) is int and 0 <= reach < 2**31 for reach in reaches)
        or not all(1 <= base < math.inf for base in rotary_bases)
        or sizes.width % (2 * sizes.heads)
    ):
        raise PalmError(
            f"ModernBERT needs heads of an even size and, for each of its {sizes.layers} layers, a "
            "reach of 0 or more and a rotary base of 1 or more. Use the model's own settings."
        )
    embeddings = Embeddings(sizes, {"words": sizes.tables["words"]}, _norm(sizes.width))
    spacings = map(Spacing, reaches, rotary_bases)
    return embeddings, [Block(sizes, index, spacing) for index, spacing in enumerate(spacings)]


def _own_options(config: Mapping[str, Any], layers: int, where: Path) -> dict[str, Any]:
    """Since version 5, transformers lists each layer's kind, and each kind's rotary base."""
    every = setting(config, ("global_attn_every_n_layers",), 3, where) or 1
    kinds = config.get("layer_types") or [_LOCAL if i % every else _GLOBAL for i in range(layers)]
    if not isinstance(kinds, list) or any(kind not in (_GLOBAL, _LOCAL) for kind in kinds):
        raise unsupported(where, "layer_types", kinds, "such layers")
    reach = setting(config, ("local_attention",), 128, where) // 2
    if _LOCAL in kinds and not reach:
        raise unsupported(where, "local_attention", config["local_attention"], "so small a window")
    bases = {_GLOBAL: setting(config, ("global_rope_theta",), 160_000.0, where)}
    usual = bases[_GLOBAL] if "local_rope_theta" in config else 10_000.0
    bases[_LOCAL] = setting(config, ("local_rope_theta",), usual, where)
    listed = config.get("rope_parameters") or {}
    for kind, base in bases.items():
        rope = listed.get(kind) or {} if isinstance(listed, dict) else None
        if not isinstance(rope, dict) or rope.get("rope_type", "default") != "default":
            raise unsupported(where, "rope_parameters", listed, "scaled rotary positions")
        bases[kind] = setting(rope, ("rope_theta",), base, where)
    return {
        "reaches": [reach if kind == _LOCAL else 0 for kind in kinds],
        "rotary_bases": [bases[kind] for kind in kinds],
    }


MODERNBERT = Family(
    "ModernBERT",
    _SETTINGS,
    _NAMING,
    _build,
    _own_options,
    _FEATURES,
    activation_key="hidden_activation",
    usual_rate=2.5,
)

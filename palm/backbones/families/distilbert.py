"""DistilBERT: BERT's block under other names, with no segment table."""

from dataclasses import replace

from palm.backbones.families.bert import BERT

_KEYS = {
    "hidden_size": "dim",
    "layers": "n_layers",
    "attention_heads": "n_heads",
    "intermediate_size": "hidden_dim",
    "dropout": "dropout",
    "attention_dropout": "attention_dropout",
}
# PaddleNLP keeps BERT's keys for it.
_SETTINGS = {
    option: ((*keys, _KEYS[option]) if option in _KEYS else keys, default)
    for option, (keys, default) in BERT.settings.items()
}
_NAMING = replace(
    BERT.naming,
    layer="transformer.layer.{}.",
    qkv="attention.{}_lin",
    qkv_parts=("q", "k", "v"),
    attention_output="attention.out_lin",
    attention_norm="sa_layer_norm",
    expand="ffn.lin1",
    contract="ffn.lin2",
    output_norm="output_layer_norm",
)

DISTILBERT = replace(
    BERT, title="DistilBERT", settings=_SETTINGS | {"token_types": ((), 0)}, naming=_NAMING
)

"""What each library calls the Transformer's parameters, and converting from and to those names."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Naming:
    """One library's names. `{}` in `layer` is its number; in `qkv`, one of `qkv_parts`."""

    tables: Mapping[str, str]
    embedding_norm: str
    pooler: str
    layer: str
    qkv: str
    qkv_parts: tuple[str, ...]
    attention_output: str
    attention_norm: str
    expand: str
    contract: str
    output_norm: str
    final_norm: str = ""
    dense_endings: tuple[str, str] = (".weight", ".bias")
    norm_endings: tuple[str, str] = (".weight", ".bias")
    transposed: bool = False
    """Whether dense weights are stored [out, in]."""

    def names(self, parameter: str) -> list[str]:
        """The stored arrays that make a parameter: one, or three side by side."""
        *path, part, kind = parameter.split(".")
        if part == "embeddings":
            return [self.tables[kind]]
        ending = (self.norm_endings if part.endswith("norm") else self.dense_endings)[
            kind == "bias"
        ]
        outside = {
            "norm": self.embedding_norm,
            "pooler": self.pooler,
            "final_norm": self.final_norm,
        }
        if part in outside:
            return [outside[part] + ending]
        stems = map(self.qkv.format, self.qkv_parts) if part == "qkv" else [getattr(self, part)]
        return [self.layer.format(path[1]) + stem + ending for stem in stems]

    def flips(self, parameter: str) -> bool:
        return self.transposed and not parameter.startswith("embeddings.")

    def stored_shape(self, parameter: str, shape: tuple[int, ...]) -> tuple[int, ...]:
        shape = (*shape[:-1], shape[-1] // len(self.names(parameter)))
        return shape[::-1] if self.flips(parameter) else shape

    def join(self, parameter: str, arrays: Iterable[np.ndarray]) -> np.ndarray:
        parts = [array.T if self.flips(parameter) else array for array in arrays]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)

    def split(self, parameter: str, array: np.ndarray) -> dict[str, np.ndarray]:
        names = self.names(parameter)
        parts = np.split(array, len(names), axis=-1)
        flipped = (part.T if self.flips(parameter) else part for part in parts)
        return dict(zip(names, map(np.ascontiguousarray, flipped), strict=True))


EMBEDDINGS = {
    "words": "embeddings.word_embeddings.weight",
    "positions": "embeddings.position_embeddings.weight",
    "token_types": "embeddings.token_type_embeddings.weight",
    "tasks": "embeddings.task_type_embeddings.weight",
}

PADDLENLP = Naming(
    tables=EMBEDDINGS,
    embedding_norm="embeddings.layer_norm",
    pooler="pooler.dense",
    layer="encoder.layers.{}.",
    qkv="self_attn.{}_proj",
    qkv_parts=("q", "k", "v"),
    attention_output="self_attn.out_proj",
    attention_norm="norm1",
    expand="linear1",
    contract="linear2",
    output_norm="norm2",
)

PADDLEPALM = Naming(
    tables={
        "words": "word_embedding",
        "positions": "pos_embedding",
        "token_types": "sent_embedding",
        "tasks": "task_embedding",
    },
    embedding_norm="pre_encoder",
    pooler="pooled_fc",
    layer="encoder_layer_{}_",
    qkv="multi_head_att_{}_fc",
    qkv_parts=("query", "key", "value"),
    attention_output="multi_head_att_output_fc",
    attention_norm="post_att",
    expand="ffn_fc_0",
    contract="ffn_fc_1",
    output_norm="post_ffn",
    dense_endings=(".w_0", ".b_0"),
    norm_endings=("_layer_norm_scale", "_layer_norm_bias"),
)

PADDLEPALM_STATE = re.compile(r"_(moment[12]|beta[12]_pow_acc|ema)_\d+$")
"""The endings of what Adam and the moving average keep beside each parameter."""


def state_to_old(state: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The Transformer's state under PaddlePALM's names."""
    return {
        name: part
        for parameter, array in state.items()
        for name, part in PADDLEPALM.split(parameter, np.asarray(array)).items()
    }

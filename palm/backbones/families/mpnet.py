"""MPNet: BERT's block, with a learnt bias on attention for the distance between two tokens."""

from dataclasses import replace

import numpy as np

from palm.backbones.families import bert
from palm.backbones.families.family import Family, Parts, Sizes
from palm.kernels import DistanceBias, Spacing
from palm.runtime import nn

_BUCKET_COUNT = 32
# Distances to 7 have a bucket each, and then buckets grow by the root of 2. Later keys use 16 more.
_BOUNDS = [*range(1, 9), 12, 16, 23, 32, 46, 64, 91]
_DISTANCES = np.arange(-_BOUNDS[-1], _BOUNDS[-1] + 1)
_BUCKETS = np.digitize(np.abs(_DISTANCES), _BOUNDS).astype(np.int64) + 16 * (_DISTANCES < 0)

_NAMING = replace(
    bert.BERT.naming,
    tables={**bert.BERT.naming.tables, "distances": "encoder.relative_attention_bias.weight"},
    qkv="attention.attn.{}",
    qkv_parts=("q", "k", "v"),
    attention_output="attention.attn.o",
    attention_norm="attention.LayerNorm",
)


class Block(bert.Block):
    def spacing(self, embeddings: nn.Layer) -> Spacing:
        return Spacing(bias=DistanceBias(embeddings.distances, _BUCKETS))


def _build(sizes: Sizes) -> Parts:
    """All layers read one table, so it is kept with the embeddings."""
    embeddings = bert.Embeddings(sizes, sizes.tables, nn.LayerNorm(sizes.width))
    embeddings.distances = embeddings.create_parameter(
        [_BUCKET_COUNT, sizes.heads], default_initializer=sizes.start
    )
    return embeddings, [Block(sizes) for _ in range(sizes.layers)]


MPNET = Family(
    "MPNet",
    {**bert.BERT.settings, "token_types": ((), 0)},
    _NAMING,
    _build,
    own_options=lambda config, layers, where: {},
    features={"relative_attention_num_buckets": ((_BUCKET_COUNT,), "other buckets than 32")},
)

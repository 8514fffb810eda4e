"""A task's own copies of the top of the encoder."""

import copy

from palm.backbones.backbone import Backbone
from palm.backbones.transformer import State, Transformer
from palm.errors import PalmError
from palm.runtime import Tensor, nn


def can_branch(backbone: Backbone) -> bool:
    return isinstance(backbone, Transformer) and type(backbone).forward is Transformer.forward


def check_private(backbone: Backbone, count: int) -> None:
    if count and not can_branch(backbone):
        raise PalmError(
            f"`private_layers` needs palm's own encoder, not {type(backbone).__name__}."
        )
    if count and count > len(backbone.layers):
        raise PalmError(f"`private_layers` is {count}, but the encoder has {len(backbone.layers)}.")


class PrivateLayers(nn.Layer):
    """Its parameters have the names of their originals. With every layer come the embeddings."""

    def __init__(self, backbone: Transformer, count: int) -> None:
        super().__init__()
        self.count, self.first = count, len(backbone.layers) - count
        self.embeddings = None if self.first else copy.deepcopy(backbone.embeddings)
        places = range(self.first, len(backbone.layers))
        self.layers = nn.LayerDict({str(at): copy.deepcopy(backbone.layers[at]) for at in places})
        self.pooler = copy.deepcopy(getattr(backbone, "pooler", None))

    def keep_top(self, count: int) -> None:
        """Drop all below the top `count` layers."""
        for at in range(self.first, self.first + self.count - count):
            del self.layers[str(at)]
            self.embeddings = None
        self.count, self.first = count, self.first + self.count - count

    def pool(self, backbone: Transformer, state: State) -> dict[str, Tensor]:
        """The encoder's outputs, given the state after these layers."""
        outputs = backbone.pool(state, self.pooler)
        if self.embeddings is not None:
            outputs["embedding_table"] = self.embeddings.words
        return outputs

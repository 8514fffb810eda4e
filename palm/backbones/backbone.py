"""The contract for the encoder that all heads share."""

from collections.abc import Mapping
from typing import Any

from palm.attrs import BATCH, TEXT_INPUTS, TOKENS, Attr, Attrs
from palm.hub import EncoderInput
from palm.kernels import Kernels
from palm.plugins import Component
from palm.runtime import Tensor, nn

Tensors = Mapping[str, Tensor]


class Backbone(Component, nn.Layer):
    """Turns padded token ids into vectors. It knows nothing of tasks.

    A subclass takes keyword arguments only, `vocab_size` among them, and sets `hidden_size`.
    """

    hidden_size: int
    max_length: int | None = None
    """The most tokens in a window, if the backbone has a limit."""
    usual_rate = 1.0
    """The multiple that suits it of the default learning rate for its size."""
    inputs: Attrs = TEXT_INPUTS
    encoder_input = EncoderInput()
    """What the pretrained model that it was loaded from asks of a reader."""

    @property
    def pooled_size(self) -> int:
        return self.hidden_size

    @property
    def outputs(self) -> Attrs:
        return {
            "tokens": Attr((BATCH, TOKENS, self.hidden_size)),
            "mask": Attr((BATCH, TOKENS), "int64"),
            "pooled": Attr((BATCH, self.pooled_size)),
            "embedding_table": Attr((-1, -1)),
        }

    def forward(self, inputs: Tensors) -> dict[str, Tensor]:
        raise NotImplementedError(f"{type(self).__name__} must define forward(inputs)")

    def use_kernels(self, kernels: Kernels) -> None:
        """Compute with these kernels from now on. A backbone of plain layers has no choice."""

    def continue_from(self, options: Mapping[str, Any]) -> None:
        """A run or a model whose backbone had these options goes on: its defaults hold."""

    def depth_of(self, parameter: str) -> int:
        """How many layers lie above a parameter, for layer-wise rate decay."""
        return 0

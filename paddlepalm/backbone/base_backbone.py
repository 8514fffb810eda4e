"""The old contract for a backbone."""

from collections.abc import Mapping

from paddlepalm.bridge.declarations import Declared
from palm.runtime import Tensor


class Backbone:
    """Makes its layers in `__init__`. `build` runs for every batch."""

    def __init__(self, phase: str = "train") -> None:
        super().__init__()
        self._phase = phase

    @property
    def inputs_attr(self) -> Declared:
        raise NotImplementedError(f"{type(self).__name__} must define inputs_attr")

    @property
    def outputs_attr(self) -> Declared:
        raise NotImplementedError(f"{type(self).__name__} must define outputs_attr")

    def build(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Exactly the outputs that `outputs_attr` declares."""
        raise NotImplementedError(f"{type(self).__name__} must define build(inputs)")

"""Half precision in training. The weights stay float32, so they are their own master copy."""

import logging
from contextlib import AbstractContextManager, nullcontext

from palm.backbones.backbone import Backbone
from palm.kernels import Kernels, bfloat16
from palm.model.trees import Tree
from palm.runtime.devices import device_kind, mixed_precision, multiplies_in, on_cpu

log = logging.getLogger(__name__)

_DTYPES = {"bf16": "bfloat16", "fp16": "float16"}
_FIRST_SCALE = 2.0**15
_UPDATES_TO_DOUBLE = 2000


class Precision:
    """Casts the forward pass and, for fp16, keeps the loss scaled as high as does not overflow."""

    def __init__(self, asked: str, kernels: Kernels, backbone: Backbone) -> None:
        self.name = _choose(asked, kernels, backbone)
        self.scale = _FIRST_SCALE if self.name == "fp16" else 1.0
        self._clean_updates = 0

    def cast(self) -> AbstractContextManager[None]:
        if self.name == "fp32":
            return nullcontext()
        if on_cpu():
            return bfloat16.asking()
        return mixed_precision(_DTYPES[self.name])

    def frozen(self) -> AbstractContextManager[None]:
        """For passes with no gradient, whose outputs must come back as float32 arrays."""
        return self.cast() if on_cpu() else nullcontext()

    def back_off(self) -> bool:
        """After an overflow, lower the scale. False if scaling cannot be what caused it."""
        if self.scale <= 1:
            if self.name == "fp16":
                log.warning(
                    "float16 overflows at any loss scale. It ends at 65,504, which some encoders' "
                    "values pass. If so, set trainer.precision: fp32."
                )
            return False
        self.scale, self._clean_updates = self.scale / 2, 0
        return True

    def advance(self) -> None:
        self._clean_updates += 1
        if self.name == "fp16" and self._clean_updates == _UPDATES_TO_DOUBLE:
            self.scale, self._clean_updates = self.scale * 2, 0

    def get_extra_state(self) -> Tree:
        return {"scale": self.scale, "clean_updates": self._clean_updates}

    def set_extra_state(self, state: Tree) -> None:
        """A run may resume in another precision, and only float16's scale is right for float16."""
        if self.name == "fp16" and state["scale"] > 1:
            self.scale, self._clean_updates = state["scale"], state["clean_updates"]


def _choose(asked: str, kernels: Kernels, backbone: Backbone) -> str:
    if asked == "fp32":
        return asked
    for name in _DTYPES if asked == "auto" else [asked]:
        if not (obstacle := _obstacle(name, kernels, backbone)):
            return name
    if asked != "auto":
        log.warning(
            f"trainer.precision: {asked} has no effect, as {obstacle}. Training in float32."
        )
    return "fp32"


def _obstacle(name: str, kernels: Kernels, backbone: Backbone) -> str | None:
    if not on_cpu():
        works = multiplies_in(_DTYPES[name])
        return None if works else f"Paddle has no {_DTYPES[name]} on this {device_kind()}"
    if name == "fp16":
        return "it needs an accelerator"
    if kernels.name != "fused":
        return "on a CPU it needs the fused kernels, and so no static programs"
    if not _takes_kernels(backbone):
        return f"the backbone {type(backbone).__name__} does not use the fused kernels"
    return bfloat16.obstacle()


def _takes_kernels(backbone: Backbone) -> bool:
    """A plug-in may hold palm's own encoder as one of its layers."""
    parts = [part for part in backbone.sublayers(include_self=True) if isinstance(part, Backbone)]
    return any(type(part).use_kernels is not Backbone.use_kernels for part in parts)

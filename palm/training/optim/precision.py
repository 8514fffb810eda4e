"""Half precision on a GPU. The weights stay float32, so they are their own master copy."""

import logging
from contextlib import AbstractContextManager, nullcontext

from palm.model.trees import Tree
from palm.runtime import on_cpu, paddle

log = logging.getLogger(__name__)

_DTYPES = {"bf16": "bfloat16", "fp16": "float16"}
_FIRST_SCALE = 2.0**15
_UPDATES_TO_DOUBLE = 2000


class Precision:
    """Casts the forward pass and, for fp16, keeps the loss scaled as high as does not overflow."""

    def __init__(self, name: str) -> None:
        if name != "fp32" and on_cpu():
            log.warning(f"trainer.precision: {name} has no effect on a CPU; training in float32.")
            name = "fp32"
        self.name = name
        self.scale = _FIRST_SCALE if name == "fp16" else 1.0
        self._clean_updates = 0

    def cast(self) -> AbstractContextManager[None]:
        if self.name == "fp32":
            return nullcontext()
        return paddle.amp.auto_cast(level="O1", dtype=_DTYPES[self.name])

    def back_off(self) -> bool:
        """After an overflow, lower the scale. False if scaling cannot be what caused it."""
        if self.scale <= 1:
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
        self.scale, self._clean_updates = state["scale"], state["clean_updates"]

"""The old contract for a reader."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from paddlepalm.bridge.declarations import Declared


class Reader:
    """`load_data` sets `_batch_size` and `_num_epochs`, and `_iterator` yields every epoch."""

    holds_no_weights = True
    _phase = "train"
    _batch_size: int | None = None
    _num_epochs: int | None = None
    _registered_backbone: Any = None
    _register: set[str]

    def __new__(cls, *args: Any, **keywords: Any) -> Any:
        # Here, as subclasses often skip the base constructor.
        reader = super().__new__(cls)
        reader._register = cls.create_register()
        return reader

    def __init__(self, phase: str = "train") -> None:
        self._phase = phase

    @classmethod
    def create_register(cls) -> set[str]:
        return set()

    def clone(self, phase: str = "train") -> Any:
        twin = copy.copy(self)
        twin._phase, twin._register = phase, set(self._register)
        return twin

    def require_attr(self, attr_name: str) -> None:
        self._register.add(attr_name)

    def register_with(self, backbone: Any) -> None:
        self._register.update(backbone.inputs_attr)
        self._registered_backbone = backbone

    def get_registered_backbone(self) -> Any:
        return self._registered_backbone

    @property
    def outputs_attr(self) -> Declared:
        raise NotImplementedError(f"{type(self).__name__} must define outputs_attr")

    @property
    def num_examples(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define num_examples")

    @property
    def num_epochs(self) -> int | None:
        return self._num_epochs

    def get_epoch_outputs(self) -> Any:
        return None

    def _iterator(self) -> Iterator[Mapping[str, Any]]:
        raise NotImplementedError(f"{type(self).__name__} must define _iterator")

    def _get_registed_attrs(self, attrs: Mapping[str, Any]) -> Declared:
        return {name: attr for name, attr in attrs.items() if name in self._register}

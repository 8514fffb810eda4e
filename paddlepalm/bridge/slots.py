"""Finding the parameters in an old backbone or head, which is a plain object and not a layer."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any

from palm.backbones.naming import PADDLEPALM
from palm.backbones.transformer import Transformer
from palm.model.state import named_tensors
from palm.runtime import Tensor, nn, paddle

Parameter: Any = paddle.base.framework.EagerParamBase
_MAX_DEPTH = 6
_LAYER_OWN = frozenset(vars(nn.Layer()))


@dataclass(frozen=True)
class Slot:
    """Where an object keeps a tensor, and its name in files: three, for query, key and value."""

    holder: Any
    key: Any
    names: tuple[str, ...]

    def get(self) -> Tensor:
        return self.holder[self.key]

    def put(self, tensor: Tensor) -> None:
        self.holder[self.key] = tensor


class Inventory:
    """A parameter is named by the attributes that lead to it, after the prefix of its owner.

    An object's `stored_as` renames attributes; `{}` there stands for the prefix once more.
    """

    def __init__(self) -> None:
        self.slots: list[Slot] = []
        self.layers: list[nn.Layer] = []
        self._names: dict[int, tuple[str, ...]] = {}
        self._seen: set[int] = set()

    def add(self, value: Any, prefix: str, depth: int = 0) -> None:
        if id(value) in self._seen or depth > _MAX_DEPTH:
            return
        if isinstance(value, nn.Layer):
            self._add_layer(value, prefix, depth)
        elif (holder := _contents(value)) is not None:
            self._seen.add(id(value))
            renamed = getattr(type(value), "stored_as", {})
            for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
                name = prefix + (renamed[key].format(prefix) if key in renamed else str(key))
                if isinstance(holder[key], Parameter):
                    self._add_slot(holder, key, (name,))
                else:
                    self.add(holder[key], name if name == prefix else f"{name}.", depth + 1)

    def _add_layer(self, layer: nn.Layer, prefix: str, depth: int) -> None:
        self._seen.update(map(id, layer.sublayers(include_self=True)))
        lasting = {id(tensor) for tensor in named_tensors(layer).values()}
        for path, sublayer in layer.named_sublayers(include_self=True):
            self.layers.append(sublayer)
            for holder in (sublayer._parameters, sublayer._buffers):
                for key in [key for key, tensor in holder.items() if id(tensor) in lasting]:
                    name = f"{path}.{key}" if path else key
                    # The encoder keeps its old names wherever it is held, so that its weights load.
                    old = isinstance(layer, Transformer) and PADDLEPALM.names(name)
                    self._add_slot(holder, key, tuple(old or [prefix + name]))
            # Paddle knows nothing of layers that are kept in a plain list or dict.
            for key, value in vars(sublayer).items():
                if key not in _LAYER_OWN and isinstance(value, list | tuple | dict):
                    self.add(value, f"{prefix}{path}{'.' * bool(path)}{key}.", depth + 1)

    def _add_slot(self, holder: Any, key: Any, names: tuple[str, ...]) -> None:
        # Tied parameters keep the first of their names, and so stay one.
        self.slots.append(Slot(holder, key, self._names.setdefault(id(holder[key]), names)))


def _contents(value: Any) -> Any:
    if isinstance(value, dict | list):
        return value
    if isinstance(value, tuple):
        return list(value)
    if isinstance(value, type | ModuleType | Tensor) or getattr(value, "holds_no_weights", False):
        return None
    return getattr(value, "__dict__", None)

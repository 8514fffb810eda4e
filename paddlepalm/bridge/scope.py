"""The weights of one trainer, by name, and what training has made of them."""

import copy
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from paddlepalm.bridge.slots import Slot
from palm.errors import PalmError
from palm.runtime import Tensor


@dataclass(frozen=True, eq=False)
class Weight:
    """A tensor, and the names of the stored arrays that lie side by side in it."""

    tensor: Tensor
    names: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def path(self) -> str:
        """Its name in the model that palm's learner trains."""
        return "backbone." + self.name.replace(".", "/")


@dataclass
class History:
    """Adam's and the average's state, by `Weight.path`. The learner works on these very dicts."""

    counts: dict[str, int] = field(default_factory=dict)
    slots: dict[str, dict[str, Tensor]] = field(default_factory=dict)
    means: dict[str, Tensor] = field(default_factory=dict)
    averaged: dict[str, int] = field(default_factory=dict)

    def forget(self, path: str) -> None:
        for entries in vars(self).values():
            entries.pop(path, None)


class Scope:
    """Objects whose parameters have the same names compute with the same tensors."""

    def __init__(self) -> None:
        self.weights: dict[str, Weight] = {}
        self.history = History()
        self.loaded: set[str] = set()
        self.step = 0

    def add(self, slots: Iterable[Slot]) -> None:
        """Take on the parameters whose names are new here. The others give way to the scope's."""
        for slot in slots:
            tensor, name = slot.get(), slot.names[0]
            if name not in self.weights:
                # One object may serve several trainers, whose weights stay apart.
                tensor = copy.deepcopy(tensor) if getattr(tensor, "in_scope", False) else tensor
                tensor.in_scope = True
                self.weights[name] = Weight(tensor, slot.names)
            known = self.weights[name].tensor
            if list(known.shape) != list(tensor.shape):
                raise PalmError(
                    f"{name} is {list(known.shape)} in one model of this trainer and "
                    f"{list(tensor.shape)} in another. They share it, so give both the same sizes."
                )
            slot.put(known)

    def absorb(self, other: "Scope") -> None:
        for name, weight in other.weights.items():
            if name not in self.weights or name in other.loaded - self.loaded:
                self.weights[name] = weight
        self.loaded |= other.loaded

    def for_prediction(self, weight: Weight) -> Tensor:
        return self.history.means.get(weight.path, weight.tensor)

    @contextmanager
    def lent(self, slots: list[Slot], *, averaged: bool) -> Iterator[None]:
        """Put this scope's tensors in the slots. Averages are lent as they are, with no copy."""
        weights = [(slot, self.weights[slot.names[0]]) for slot in slots]
        try:
            for slot, weight in weights:
                slot.put(self.for_prediction(weight) if averaged else weight.tensor)
            yield
        finally:
            for slot, weight in weights:
                slot.put(weight.tensor)

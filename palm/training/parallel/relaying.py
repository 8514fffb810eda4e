"""Weights in the leader's file reach the other workers one array at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from palm.backbones.formats.stored import StoredArray
from palm.model.trees import Tree
from palm.training.parallel.workers import Workers


@dataclass(frozen=True, kw_only=True)
class _Relayed(StoredArray):
    fetch: Callable[[], np.ndarray]

    def read(self, into: np.ndarray | None = None) -> np.ndarray:
        values = self.fetch()
        if into is None:
            return values
        into[:] = values.reshape(into.shape)
        return into


def relay(workers: Workers, read: Callable[[], Tree]) -> Tree:
    """What the leader reads lazily. All workers must then use its arrays in the same order."""
    state: Tree = {}

    def outline() -> tuple[Tree, Tree]:
        state.update(read())
        shapes = {name: one.shape for name, one in state.items() if isinstance(one, StoredArray)}
        return shapes, {name: one for name, one in state.items() if name not in shapes}

    def array(name: str) -> StoredArray:
        def fetch() -> np.ndarray:
            return workers.lead(lambda: state[name].read())

        return _Relayed(Path(), 0, "float32", shapes[name], fetch=fetch)

    if workers.count == 1:
        return read()
    shapes, rest = workers.lead(outline)
    return rest | {name: array(name) for name in shapes}

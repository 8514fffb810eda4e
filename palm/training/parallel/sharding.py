"""Dividing the optimizer's state and the average between the workers, by whole parameters."""

import math
from collections.abc import Collection, Mapping
from typing import Any

from palm.model.trees import Tree
from palm.runtime import Tensor
from palm.training.parallel.workers import Workers


def own_parameters(
    parameters: Mapping[str, Tensor], tables: Collection[str], workers: Workers
) -> frozenset[str]:
    """This worker's slice. From the largest down, each goes to whoever has the least.

    Every worker updates the word `tables` itself, as one that did it for all would send them whole.
    """
    sizes = {name: math.prod(one.shape) for name, one in parameters.items() if name not in tables}
    loads, own = [0] * workers.count, set(tables)
    for name in sorted(sizes, key=sizes.__getitem__, reverse=True):
        rank = loads.index(min(loads))
        loads[rank] += sizes[name]
        if rank == workers.rank:
            own.add(name)
    return frozenset(own)


class Sharded:
    """A state of mappings by parameter name, which checkpoints hold whole and each worker in part.

    So a checkpoint does not tell how it was divided, and resumes on any number of workers.
    """

    def __init__(self, part: Any, own: frozenset[str], workers: Workers) -> None:
        self.part, self.own, self.workers = part, own, workers

    def get_extra_state(self) -> Tree:
        """Whole on the leader alone. Entries travel one by one, to keep the messages small."""
        state = {key: dict(entries) for key, entries in self.part.get_extra_state().items()}
        keys = [(key, name) for key in state for name in state[key]]
        leaders, *others = self.workers.gather(keys)
        for rank, theirs in enumerate(others, 1):
            for key, name in [entry for entry in theirs if entry not in leaders]:
                sent = state[key][name] if rank == self.workers.rank else None
                entry = self.workers.gather(sent)[rank]
                if self.workers.leads:
                    state[key][name] = entry
        return state

    def set_extra_state(self, state: Tree) -> None:
        self.part.set_extra_state(
            {key: {name: of[name] for name in of if name in self.own} for key, of in state.items()}
        )

"""A table's gradient as the few rows that a batch looked up."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np

from palm.runtime import Tensor, paddle


class RowGradient(NamedTuple):
    """`values[i]` is the gradient of row `ids[i]`. No id repeats, and every other row's is 0."""

    ids: np.ndarray
    values: np.ndarray

    def dense(self, table: Tensor) -> Tensor:
        whole = np.zeros(table.shape, np.float32)
        whole[self.ids] = self.values
        return paddle.to_tensor(whole, place=table.place)


def add_rows(parts: Sequence[RowGradient]) -> RowGradient:
    ids = np.unique(np.concatenate([part.ids for part in parts]))
    values = np.zeros((len(ids), parts[0].values.shape[1]), np.float32)
    for part in parts:
        values[np.searchsorted(ids, part.ids)] += part.values
    return RowGradient(ids, values)


_collecting: ContextVar[Mapping[int, list[RowGradient]] | None] = ContextVar("rows", default=None)


@contextmanager
def collecting_rows(tables: Mapping[str, Tensor]) -> Iterator[dict[str, list[RowGradient]]]:
    """Kernels that can will give these tables' lookups their gradients here, and not in `grad`."""
    parts: dict[str, list[RowGradient]] = {name: [] for name in tables}
    token = _collecting.set({id(t): parts[name] for name, t in tables.items() if not _is_hooked(t)})
    try:
        yield parts
    finally:
        _collecting.reset(token)


def _is_hooked(table: Tensor) -> bool:
    """Whether a program has given the table a gradient hook, which must get a whole tensor.

    Paddle cannot list a tensor's hooks, but it numbers them. So a trial hook's number tells.
    """
    if table.stop_gradient:
        return False
    # By id, as a copy of the table has its attributes but none of its hooks.
    trials = getattr(table, "trial_hooks", {}).get(id(table), 0)
    number = table._register_grad_hook(lambda grad: grad)
    table._remove_grad_hook(number)
    table.trial_hooks = {id(table): trials + 1}
    return bool(number > trials)


def collector_of(table: Tensor) -> list[RowGradient] | None:
    return (_collecting.get() or {}).get(id(table))

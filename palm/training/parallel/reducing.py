"""Adding up the workers' gradients, in buckets that leave while the backward pass goes on."""

import math
import weakref
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from palm.runtime import Tensor, paddle
from palm.training.parallel.workers import Workers

BUCKET_SIZE = 1 << 22
"""Numbers in one all-reduce: enough to hide its latency, few enough to start early."""


class _Sent(NamedTuple):
    names: list[str]
    flat: Tensor
    task: Future[Any]


class Reducer:
    """For each update: `begin`, any passes, the last of them within `overlapping`, and `finish`.

    Every worker sends the same buckets in the same order, with zeros where it has no gradient.

    Args:
        tables: The word tables among the parameters, of which only the rows in use are sent.
    """

    def __init__(
        self, workers: Workers, parameters: Mapping[str, Tensor], tables: Collection[str]
    ) -> None:
        self._workers, self._parameters, self._tables = workers, parameters, tables
        # gloo's all-reduce returns only when it is done, so it needs a thread to overlap.
        self._sender = ThreadPoolExecutor(1, "all-reduce")
        self._names: list[str] = []
        self._unsent: deque[list[str]] = deque()
        self._sent: list[_Sent] = []
        self._awaited: set[str] | None = None
        for name, parameter in parameters.items():
            # Paddle cannot remove such a hook, so it must not keep this object alive.
            parameter._register_backward_hook(partial(_arrived, weakref.ref(self), name))

    def begin(self, names: Collection[str]) -> None:
        """`names` are the parameters for which any worker may get a gradient."""
        self._names = [name for name in self._parameters if name in names]
        # Last layers first. A pooler that no head reads would hold up every bucket after its own.
        order = sorted(self._names, key=lambda name: ".pooler." not in name)[::-1]
        dense = {name: self._parameters[name] for name in order if name not in self._tables}
        self._unsent, self._sent = deque(_buckets(dense)), []

    @contextmanager
    def overlapping(self, names: Collection[str]) -> Iterator[None]:
        """Around the update's last backward pass, which can reach only the named parameters."""
        self._awaited = set(names)
        try:
            yield
        finally:
            self._awaited = None

    def finish(self) -> dict[str, Tensor]:
        """The sums over all workers. A parameter that none of them touched stays without one."""
        while self._unsent:
            self._send_next()
        own = {name: self._parameters[name].grad for name in self._names}
        own = {name: gradient for name, gradient in own.items() if gradient is not None}
        rows = {name: _rows_in_use(own[name]) for name in self._tables if name in own}
        sums: dict[str, Tensor] = {}
        for names, flat, task in self._sent:
            self._workers.wait(task.result())
            parts = flat.split([math.prod(self._parameters[name].shape) for name in names])
            for name, part in zip(names, parts, strict=True):
                sums[name] = part.reshape(self._parameters[name].shape)
        self._sent = []
        everyones = self._workers.gather((list(own), rows))
        for name in self._tables:
            if used := [theirs[name] for _, theirs in everyones if name in theirs]:
                sums[name] = self._add_table(name, np.unique(np.concatenate(used)))
        touched = {name for names, _ in everyones for name in names}
        return {name: sums[name] for name in self._names if name in touched}

    def _arrived(self, name: str) -> None:
        if self._awaited is not None:
            self._awaited.discard(name)
            while self._unsent and self._awaited.isdisjoint(self._unsent[0]):
                self._send_next()

    def _send_next(self) -> None:
        flat = paddle.concat([self._gradient(name).reshape([-1]) for name in self._unsent[0]])
        task = self._sender.submit(self._workers.all_reduce, flat)
        self._sent.append(_Sent(self._unsent.popleft(), flat, task))

    def _add_table(self, name: str, used: np.ndarray) -> Tensor:
        table = self._gradient(name)
        if not len(used):
            return paddle.zeros_like(table)
        index = paddle.to_tensor(used)
        rows = paddle.gather(table, index)
        self._workers.wait(self._workers.all_reduce(rows))
        return paddle.scatter(table, index, rows)

    def _gradient(self, name: str) -> Tensor:
        parameter = self._parameters[name]
        return paddle.zeros_like(parameter) if parameter.grad is None else parameter.grad.detach()


def _arrived(reducer: "weakref.ref[Reducer]", name: str) -> None:
    if alive := reducer():
        alive._arrived(name)


def _rows_in_use(gradient: Tensor) -> np.ndarray:
    """By the gradient itself, as a head or a hook may reach rows that no token looked up."""
    return np.flatnonzero(gradient.astype("bool").any(axis=1).numpy())


def _buckets(tensors: Mapping[str, Tensor]) -> Sequence[list[str]]:
    buckets: list[list[str]] = []
    room, dtype = 0, None
    for name, tensor in tensors.items():
        size = math.prod(tensor.shape)
        if size > room or tensor.dtype != dtype:
            buckets.append([])
            room, dtype = BUCKET_SIZE, tensor.dtype
        buckets[-1].append(name)
        room -= size
    return buckets

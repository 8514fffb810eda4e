"""The processes that train one model together, on `paddle.distributed`."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from palm.errors import PalmError
from palm.kernels.sparse import RowGradient, add_rows
from palm.model.trees import pack, unpack
from palm.runtime import Tensor, nn, paddle
from palm.training.parallel.channel import WorkerLostError
from palm.training.parallel.joining import join_workers

ItemT = TypeVar("ItemT")


class Workers:
    """This process's place among them. Alone, each exchange gives back what it is given.

    All workers must make the same exchanges in the same order.
    """

    def __init__(self) -> None:
        self._channel = join_workers()
        self.count = self._channel.count if self._channel else 1
        self.rank = self._channel.rank if self._channel else 0

    @property
    def leads(self) -> bool:
        """Whether this is the one process that writes."""
        return self.rank == 0

    def gather(self, item: ItemT) -> list[ItemT]:
        """Every worker's item, by rank. An item is anything that a checkpoint could hold."""
        if self._channel is None:
            return [item]
        messages = self._channel.exchange(pack(item))
        return [item if rank == self.rank else unpack(one) for rank, one in enumerate(messages)]

    def lead(self, work: Callable[..., ItemT], *args: Any) -> ItemT:
        """Have the leader alone do something. All wait, and get its result or its error."""
        try:
            result = work(*args) if self.leads else None
        except PalmError as error:
            self.gather({"error": str(error)})
            raise
        outcome: dict[str, Any] = self.gather({"result": result})[0]
        if "error" in outcome:
            raise PalmError(outcome["error"])
        return outcome["result"]

    def add_up(self, numbers: Mapping[str, float]) -> dict[str, float]:
        totals: dict[str, float] = {}
        for theirs in self.gather(dict(numbers)):
            for name, number in theirs.items():
                totals[name] = totals.get(name, 0) + number
        return totals

    def all_reduce(self, tensor: Tensor) -> Any:
        """Start to add up a tensor over all workers, in place. Gives a task to `wait` for."""
        self.gather(None)
        with self._collectives():
            return paddle.distributed.all_reduce(tensor, sync_op=False)

    def wait(self, task: Any) -> None:
        """On an accelerator, it is the later kernels that wait, and not the host."""
        with self._collectives():
            task.wait()

    def add_rows(self, parts: Mapping[str, list[RowGradient]]) -> dict[str, RowGradient]:
        """The sums over all workers, of the tables that any of them looked up."""
        own = {name: tuple(add_rows(rows)) for name, rows in parts.items() if rows}
        everyones = self.gather(own) if parts else []
        found = {n: [RowGradient(*of[n]) for of in everyones if n in of] for n in parts}
        return {name: add_rows(rows) for name, rows in found.items() if rows}

    def share(self, parameters: Mapping[str, Tensor], names: Collection[str]) -> None:
        """Send the named parameters to the others, and take those that they name."""
        everyones = self.gather(list(names))
        with self._collectives():
            for rank, theirs in enumerate(everyones):
                for name in theirs:
                    paddle.distributed.broadcast(parameters[name], src=rank)

    def align(self, model: nn.Layer) -> None:
        """Give every worker the leader's parameters."""
        if self.count == 1:
            return
        first, *others = self.gather({name: list(p.shape) for name, p in model.named_parameters()})
        for rank, theirs in enumerate(others, 1):
            if names := [name for name in first | theirs if first.get(name) != theirs.get(name)]:
                raise PalmError(
                    f"The models of workers 0 and {rank} differ in {names[0]}. Give every machine "
                    "the same job, data and pretrained model."
                )
        with self._collectives():
            for parameter in model.parameters():
                paddle.distributed.broadcast(parameter, src=0)

    @contextmanager
    def _collectives(self) -> Iterator[None]:
        """Only to be entered straight after a `gather`, so that no worker is kept waiting."""
        try:
            with paddle.no_grad():
                yield
        except (RuntimeError, OSError) as error:
            if self._channel:
                self._channel.close()
            why = str(error).strip().partition("\n")[0].rpartition("] ")[2]
            raise WorkerLostError(f"another worker ({why})") from error

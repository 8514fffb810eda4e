"""The processes that train one model together, on `paddle.distributed`."""

import os
from collections.abc import Mapping
from typing import TypeVar

from palm.runtime import Tensor, nn, paddle

ItemT = TypeVar("ItemT")


class Workers:
    """This process's place among them. Alone, each exchange gives back what it is given."""

    def __init__(self) -> None:
        self.count = int(os.environ.get("PADDLE_TRAINERS_NUM", "1"))
        self.rank = int(os.environ.get("PADDLE_TRAINER_ID", "0")) if self.count > 1 else 0
        if self.count > 1 and not paddle.distributed.is_initialized():
            paddle.distributed.init_parallel_env()

    @property
    def leads(self) -> bool:
        """Whether this is the one process that writes."""
        return self.rank == 0

    def gather(self, item: ItemT) -> list[ItemT]:
        """Every worker's item, by rank."""
        if self.count == 1:
            return [item]
        items: list[ItemT] = []
        paddle.distributed.all_gather_object(items, item)
        return items

    def add_up(self, numbers: Mapping[str, float]) -> dict[str, float]:
        totals: dict[str, float] = {}
        for theirs in self.gather(dict(numbers)):
            for name, number in theirs.items():
                totals[name] = totals.get(name, 0) + number
        return totals

    def add_gradients(
        self, gradients: dict[str, Tensor], parameters: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """The sums over all workers. A parameter that none of them touched stays without one."""
        if self.count == 1:
            return gradients
        touched = {name for names in self.gather(list(gradients)) for name in names}
        summed = {}
        for name in [name for name in parameters if name in touched]:
            summed[name] = gradients.get(name)
            if summed[name] is None:
                summed[name] = paddle.zeros_like(parameters[name])
            paddle.distributed.all_reduce(summed[name])
        return summed

    def align(self, model: nn.Layer) -> None:
        """Give every worker the leader's parameters."""
        for parameter in model.parameters() if self.count > 1 else ():
            paddle.distributed.broadcast(parameter, src=0)

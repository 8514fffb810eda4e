"""Averages of the weights over training, which usually score better than the last weights."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager

from palm.errors import PalmError
from palm.model.state import assign
from palm.model.trees import Tree
from palm.runtime import Tensor, paddle

AVERAGES = {
    "ema": "palm.training.optim.averaging:EMA",
    "window": "palm.training.optim.averaging:WindowAverage",
}


class Average:
    """Each parameter is averaged over its own updates; one that has had none keeps its weights."""

    def __init__(self, parameters: Mapping[str, Tensor]) -> None:
        self.parameters = parameters
        self.means: dict[str, Tensor] = {}
        self.updates: dict[str, int] = {}
        self.share: Callable[[Collection[str]], None] | None = None
        """If the means are sharded: trades the named parameters for the other workers'."""
        self._training_weights: dict[str, Tensor] | None = None

    def advance(self, name: str) -> tuple[Tensor, float]:
        """Count an update. Gives a running mean, and how far it must move to the new weights."""
        if name not in self.means:
            self.means[name] = paddle.zeros_like(self.parameters[name])
        self.updates[name] = self.updates.get(name, 0) + 1
        pull = self._pull(name)
        return self.means[name], pull

    @property
    def applied(self) -> bool:
        return self._training_weights is not None

    @contextmanager
    def apply(self, need_restore: bool = True) -> Iterator[None]:
        """Put the averages in the model, until the block ends or else until `restore`."""
        outermost = not self.applied
        try:
            if outermost:
                self._training_weights = {}
                for name in self.parameters if self.share else self.means:
                    self._training_weights[name] = self.parameters[name].detach().clone()
                for name in self.means:
                    assign(self.parameters[name], self._value(name))
                if self.share:
                    self.share(self.means)
            yield
        finally:
            if need_restore and outermost:
                self.restore()

    def restore(self) -> None:
        """Give the model back its exact training weights."""
        for name, weights in (self._training_weights or {}).items():
            assign(self.parameters[name], weights)
        self._training_weights = None

    def settle(self) -> None:
        """Make the averages the training weights, and start averaging anew."""
        with self.apply(need_restore=False):
            self.clear()

    def clear(self) -> None:
        """Drop the averages, once the model has been given weights that they know nothing of."""
        self.means, self.updates, self._training_weights = {}, {}, None

    def get_extra_state(self) -> Tree:
        if self.applied:
            raise PalmError("The averaged weights are in the model. Call restore() first.")
        return {"means": self.means, "updates": self.updates}

    def set_extra_state(self, state: Tree) -> None:
        self.means, self.updates = state["means"], state["updates"]

    def _pull(self, name: str) -> float:
        raise NotImplementedError

    def _value(self, name: str) -> Tensor:
        return self.means[name]


class EMA(Average):
    """An exponential average, corrected for its start so that the first weights leave no trace."""

    def __init__(self, parameters: Mapping[str, Tensor], *, decay: float) -> None:
        super().__init__(parameters)
        self.decay = decay

    def _pull(self, name: str) -> float:
        return (1 - self.decay) / (1 - self.decay ** self.updates[name])


class WindowAverage(Average):
    """The plain mean of the last full window and the one being filled.

    A window is full at `rate` times the updates so far, within `minimum` and `maximum`.
    """

    def __init__(
        self, parameters: Mapping[str, Tensor], *, rate: float, minimum: int, maximum: int
    ) -> None:
        super().__init__(parameters)
        self.rate, self.minimum, self.maximum = rate, minimum, maximum
        self.filled: dict[str, int] = {}
        self.full: dict[str, tuple[Tensor, int]] = {}

    def clear(self) -> None:
        super().clear()
        self.filled, self.full = {}, {}

    def _pull(self, name: str) -> float:
        if self._is_full(name, self.updates[name] - 1):
            self.full[name] = self.means[name], self.filled.pop(name)
            self.means[name] = paddle.zeros_like(self.means[name])
        self.filled[name] = self.filled.get(name, 0) + 1
        return 1 / self.filled[name]

    def _value(self, name: str) -> Tensor:
        if name not in self.full or self._is_full(name, self.updates[name]):
            return self.means[name]
        (earlier, size), filled = self.full[name], self.filled[name]
        return earlier + (self.means[name] - earlier) * (filled / (filled + size))

    def _is_full(self, name: str, updates: int) -> bool:
        size = max(self.minimum, min(self.maximum, int(updates * self.rate)))
        return self.filled.get(name, 0) >= size

    def get_extra_state(self) -> Tree:
        return {**super().get_extra_state(), "filled": self.filled, "full": self.full}

    def set_extra_state(self, state: Tree) -> None:
        super().set_extra_state(state)
        self.filled, self.full = state["filled"], state["full"]

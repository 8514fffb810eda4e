"""What an optimizer is told. The updates themselves are palm's."""

from typing import Any

from paddlepalm.bridge.arguments import amount
from paddlepalm.lr_sched.base_schedualer import Schedualer
from palm.errors import PalmError


class Optimizer:
    def __init__(self, loss_var: Any, lr: float, lr_schedualer: Schedualer | None = None) -> None:
        if lr_schedualer is not None and not isinstance(lr_schedualer, Schedualer):
            raise PalmError(f"lr_schedualer must come from lr_sched, and is {lr_schedualer!r}.")
        self.loss_var = loss_var
        self.lr = amount("lr", lr)
        self.schedualer = lr_schedualer
        self.rate = self.lr * self.share(0)

    def share(self, step: int) -> float:
        return 1.0 if self.schedualer is None else self.schedualer.share(step)

    def get_cur_learning_rate(self) -> float:
        """The rate of the latest update, or of the first if none has been made."""
        return self.rate

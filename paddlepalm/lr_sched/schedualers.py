"""The old schedules. Their first update has rate 0, which tuned learning rates allow for."""

from paddlepalm.bridge.arguments import amount
from paddlepalm.lr_sched.base_schedualer import Schedualer
from palm.errors import PalmError


class WarmupSchedualer(Schedualer):
    """Rises to `lr` and stays there."""

    def __init__(self, warmup_steps: float) -> None:
        self.warmup_steps = amount("warmup_steps", warmup_steps)

    def share(self, step: int) -> float:
        return step / self.warmup_steps if step < self.warmup_steps else 1.0


class TriangularSchedualer(WarmupSchedualer):
    """Rises towards `lr`, then joins the line that falls from `lr` at step 0 to 0 at the end."""

    def __init__(self, warmup_steps: float, num_train_steps: float) -> None:
        super().__init__(warmup_steps)
        self.num_train_steps = amount("num_train_steps", num_train_steps)
        if num_train_steps <= warmup_steps:
            raise PalmError(
                f"num_train_steps ({num_train_steps}) must be above warmup_steps ({warmup_steps})."
            )

    def share(self, step: int) -> float:
        if step < self.warmup_steps:
            return super().share(step)
        return max(1 - step / self.num_train_steps, 0.0)

"""The one optimizer that PaddlePALM had."""

from paddlepalm.optimizer.base_optimizer import Optimizer


class Adam(Optimizer):
    clip_norm: float | None = None
    decays_updated = True
    """Whether decay shrinks the weight after its step, or is taken from the weight before it."""

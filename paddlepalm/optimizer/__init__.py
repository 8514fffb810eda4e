from paddlepalm.optimizer import base_optimizer
from paddlepalm.optimizer.adam import Adam

__all__ = ["Adam", "base_optimizer"]

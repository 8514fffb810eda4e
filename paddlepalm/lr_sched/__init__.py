from paddlepalm.lr_sched import base_schedualer
from paddlepalm.lr_sched.schedualers import TriangularSchedualer, WarmupSchedualer

__all__ = ["TriangularSchedualer", "WarmupSchedualer", "base_schedualer"]

"""How much each named loss counts."""

import math
from collections.abc import Collection, Mapping

from palm.errors import PalmError, suggest
from palm.heads import Head
from palm.model.trees import Tree

_BETA1, _BETA2 = 0.9, 0.999


class LossWeights:
    """The heads' fixed weights and, if `learned`, a further one for each loss by its uncertainty.

    With s a loss's log variance, it then counts as exp(-s) * loss + s (Kendall, Gal and Cipolla,
    2018). The gradient in s needs only the loss's value, so s is a plain number moved by Adam.
    """

    def __init__(self, heads: Mapping[str, Head], *, learned: bool) -> None:
        self.heads = heads
        self.learned = learned
        self.log_variances: dict[str, float] = {}
        self._moments: dict[str, tuple[float, float, int]] = {}

    def of(self, loss: str) -> float:
        return self._fixed(loss) * math.exp(-self.log_variances.get(loss, 0.0))

    def check(self, losses: Collection[str]) -> None:
        """Refuse a weight for a loss that its head does not give."""
        for head in {loss.partition(".")[0] for loss in losses} & set(self.heads):
            weights = self.heads[head].loss_weight
            given = [loss.partition(".")[2] for loss in losses if loss.startswith(f"{head}.")]
            for name in set(weights).difference(given) if isinstance(weights, Mapping) else ():
                hint = suggest(name, given, noun="named losses")
                raise PalmError(f"Head {head!r} has a weight for {name!r} but no such loss. {hint}")

    def learn(self, losses: Mapping[str, float], rate: float) -> None:
        for name, value in losses.items() if self.learned else ():
            log_variance = self.log_variances.get(name, 0.0)
            gradient = 1 - math.exp(-log_variance) * value
            mean, variance, count = self._moments.get(name, (0.0, 0.0, 0))
            mean += (1 - _BETA1) * (gradient - mean)
            variance += (1 - _BETA2) * (gradient**2 - variance)
            count += 1
            self._moments[name] = mean, variance, count
            spread = math.sqrt(variance / (1 - _BETA2**count)) + 1e-8
            self.log_variances[name] = log_variance - rate * mean / (1 - _BETA1**count) / spread

    def get_extra_state(self) -> Tree:
        return {"log_variances": self.log_variances, "moments": self._moments}

    def set_extra_state(self, state: Tree) -> None:
        self.log_variances, self._moments = state["log_variances"], state["moments"]

    def _fixed(self, loss: str) -> float:
        head, _, name = loss.partition(".")
        weight = self.heads[head].loss_weight if head in self.heads else 1.0
        return weight.get(name, 1.0) if isinstance(weight, Mapping) else weight

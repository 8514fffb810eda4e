"""What the trainers of one scope have in common: weights, the optimizer and the saver."""

import logging
from dataclasses import dataclass
from pathlib import Path

from paddlepalm.bridge.learning import Learning
from paddlepalm.bridge.network import Network
from paddlepalm.bridge.saving import save_checkpoint, save_for_prediction
from paddlepalm.bridge.scope import Scope
from palm.errors import PalmError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Saver:
    folder: Path
    every: int
    kinds: frozenset[str]


class Session:
    def __init__(self) -> None:
        self.scope = Scope()
        self.learning: Learning | None = None
        self.saver: Saver | None = None
        self._networks: dict[tuple[str, bool], Network] = {}
        self._checked: set[Network] = set()

    def add(self, network: Network, owner: str) -> None:
        network.enter(self.scope, owner)
        self._networks[network.task, network.training] = network
        if network.training:
            self.learning = None

    def network(self, task: str, *, training: bool) -> Network:
        if (task, training) not in self._networks:
            build = "build_forward" if training else "build_predict_forward"
            raise PalmError(f"Call {build}(backbone, head) on the trainer of {task!r} first.")
        return self._networks[task, training]

    def networks(self, *, training: bool | None = None) -> list[Network]:
        return [n for n in self._networks.values() if training in (None, n.training)]

    def to_load(self, *, training: bool | None = None) -> list[Network]:
        """The networks of one phase or, as they share their weights, else those of the other."""
        if not self._networks:
            raise PalmError("Call build_forward or build_predict_forward before loading weights.")
        return self.networks(training=training) or self.networks()

    def save_if_due(self) -> None:
        saver, step = self.saver, self.scope.step
        if saver is None or step % saver.every:
            return
        if "ckpt" in saver.kinds:
            save_checkpoint(saver.folder / f"ckpt.step{step}", self.scope, self.networks())
        if "predict" in saver.kinds:
            save_for_prediction(saver.folder / f"pred.step{step}", self.scope, self.networks())

    def warn_if_random(self, network: Network) -> None:
        if network in self._checked:
            return
        self._checked.add(network)
        trained = {w.name for other in self.networks(training=True) for w in other.weights}
        known = self.scope.loaded | trained
        random = [w.name for w in network.weights if network.needs(w) and w.name not in known]
        if random:
            log.warning(
                f"Task {network.task!r} predicts with {len(random)} parameters that were neither "
                f"trained nor loaded, such as {random[-1]}."
            )

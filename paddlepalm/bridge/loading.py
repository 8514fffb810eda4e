"""Loading a folder of variables, the original's or ours, into a scope: all of it or nothing."""

import logging
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from paddlepalm.bridge.network import Network
from paddlepalm.bridge.saving import AVERAGE, FORMAT_VERSION, MANIFEST, MOMENTS
from paddlepalm.bridge.scope import Scope, Weight
from palm.backbones.formats.fluid import read_fluid
from palm.backbones.formats.stored import shape_of
from palm.errors import PalmError
from palm.files.checksums import damaged, read_versioned, verify
from palm.model.state import assign
from palm.runtime import paddle

log = logging.getLogger(__name__)

_TASK_TABLE = "task_embedding"
_BETA2 = float(np.float32(0.999))


class Stored:
    """A folder's variables under scripts' names: `task.name` for a job's `task/name`."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.manifest: dict[str, Any] = {}
        for path in (self.folder / MANIFEST, self.folder / "params" / MANIFEST):
            if path.is_file():
                self.manifest = read_versioned(path, version=FORMAT_VERSION)
                verify(path, self.manifest)
        self._arrays = read_fluid(self.folder)
        self.names = {n.replace("/", ".").replace("%3A", ":"): n for n in self._arrays}

    def has(self, names: Sequence[str], ending: str = "") -> bool:
        return all(name + ending in self.names for name in names)

    def read(self, names: Sequence[str], ending: str = "") -> np.ndarray:
        parts = [self._arrays[self.names[name + ending]] for name in names]
        array = np.concatenate(parts, axis=-1) if len(parts) > 1 else parts[0]
        if not np.isfinite(array).all():
            raise damaged(self.folder, f"{names[0] + ending} holds NaN or infinity")
        return array

    def number(self, name: str) -> float | None:
        return float(self.read([name]).flat[0]) if name in self.names else None

    def check(self, weight: Weight) -> None:
        wanted = list(weight.tensor.shape)
        wanted[-1:] = [size // len(weight.names) for size in wanted[-1:]]
        for name in [n + end for n in weight.names for end in ("", AVERAGE, *MOMENTS.values())]:
            found = list(shape_of(self._arrays, self.names[name])) if name in self.names else wanted
            if found != wanted:
                raise PalmError(
                    f"{name} is {found} in {self.folder}, but {wanted} in the model. "
                    "Give the backbone and the head the sizes that they were trained with."
                )

    def for_prediction(self, names: Sequence[str]) -> np.ndarray:
        """The average, if one was kept, and else the weights."""
        if not self.averaged(names):
            return self.read(names)
        # The original's average starts from zero; ours is stored with that bias taken out.
        decay = 0.0 if self.manifest else self.number("scheduled_ema_decay_rate") or 0.0
        return self.read(names, AVERAGE) / np.float32(1 - decay ** self.averaged(names))

    def averaged(self, names: Sequence[str]) -> int:
        """Over how many updates the average was taken."""
        if not self.has(names, AVERAGE):
            return 0
        if self.manifest:
            return int(self.manifest.get("averaged", {}).get(names[0], self.manifest["step"]))
        return int(self.number("@EMA_STEP_COUNTER@") or 0)

    def updates(self, weight: Weight) -> int:
        if self.manifest:
            return int(self.manifest.get("updates", {}).get(weight.name, self.manifest["step"]))
        power = self.number(f"{weight.name}_beta2_pow_acc_0") or 1e-38
        return max(round(math.log(abs(power)) / math.log(_BETA2)) - 1, 0)

    def step(self, updates: int) -> int:
        """The run's step. With a constant rate, the original kept it in the folder's name alone."""
        if self.manifest:
            return int(self.manifest["step"])
        counter = self.number("@LR_DECAY_COUNTER@")
        if counter is not None:
            return max(int(counter) + 1, 0)
        named = re.search(r"step_?(\d{1,9})$", self.folder.name)
        return int(named[1]) if named else updates


def load_weights(
    stored: Stored, scope: Scope, networks: Sequence[Network], *, averaged: bool, strict: bool
) -> list[Weight]:
    """Load the networks' parameters, and give those that the folder had."""
    weights = list(dict.fromkeys(weight for network in networks for weight in network.weights))
    found = [weight for weight in weights if stored.has(weight.names)]
    if not found:
        raise PalmError(
            f"Nothing in {stored.folder} matches the model: it holds {_some(list(stored.names))}, "
            f"and the model has {_some([weight.name for weight in weights])}."
        )
    for weight in found:
        stored.check(weight)
    # ERNIE 1.0 has no task table, so the model's must add nothing.
    untasked = stored.has(["word_embedding"]) and not stored.has([_TASK_TABLE])
    zeroed = [weight for weight in weights if untasked and weight.name == _TASK_TABLE]
    needed = {w for network in networks for w in network.weights if network.needs(w)}
    absent = [n for w in weights if w in needed - {*zeroed} for n in w.names if not stored.has([n])]
    if absent and strict:
        raise PalmError(
            f"{stored.folder} lacks {_some(absent)}. A head's weights begin with the name of the "
            "task that trained them. To load only what a folder has, use load_pretrain."
        )
    read = stored.for_prediction if averaged else stored.read
    values = {weight: read(weight.names) for weight in found}
    values |= {weight: np.zeros(weight.tensor.shape, "float32") for weight in zeroed}
    for weight, array in values.items():
        assign(weight.tensor, array)
        scope.history.forget(weight.path)
        scope.loaded.add(weight.name)
    for name in absent:
        log.warning(f"{name} is not in {stored.folder}, so it was not loaded.")
    _warn_of_unshared(stored, networks)
    return found


def load_checkpoint(stored: Stored, scope: Scope, networks: Sequence[Network]) -> None:
    """The weights and their averages; with a network to train, also Adam's state and the step."""
    history = scope.history
    training = any(network.training for network in networks)
    for weight in load_weights(stored, scope, networks, averaged=False, strict=True):
        if count := stored.averaged(weight.names):
            history.means[weight.path] = paddle.to_tensor(stored.for_prediction(weight.names))
            history.averaged[weight.path] = count
        if training and all(stored.has(weight.names, ending) for ending in MOMENTS.values()):
            history.counts[weight.path] = stored.updates(weight)
            history.slots[weight.path] = {
                slot: paddle.to_tensor(stored.read(weight.names, ending))
                for slot, ending in MOMENTS.items()
            }
    if history.counts:
        scope.step = stored.step(max(history.counts.values()))
    elif training:
        log.warning(f"{stored.folder} holds no state of Adam, so only its weights were loaded.")


def _warn_of_unshared(stored: Stored, networks: Sequence[Network]) -> None:
    for network in [network for network in networks if network.owner != network.task]:
        pairs = [(w.names, network.own_names(w)) for w in network.weights]
        if any(
            ours != theirs
            and stored.has([*ours, *theirs])
            and not np.array_equal(stored.read(ours), stored.read(theirs))
            for theirs, ours in pairs
        ):
            log.warning(
                f"{stored.folder} has a separate head for task {network.task!r}, which now shares "
                f"that of {network.owner!r}. To use its own, leave out reuse_head_with."
            )


def _some(names: list[str]) -> str:
    more = f" and {len(names) - 4} more" if len(names) > 4 else ""
    return (", ".join(repr(name[:200]) for name in names[:4]) or "nothing") + more

"""Checkpoints: a mapping of objects that each give and take their state."""

import fnmatch
import logging
from collections.abc import Mapping
from typing import Any, Protocol

from palm.errors import PalmError
from palm.files.checksums import DamagedError, damaged, read_versioned, verify, write_with_checksums
from palm.files.folders import writing_folder
from palm.migrations.runs import RUN_VERSION, upgrade_checkpoint, upgrade_state
from palm.model.merging import trim_to
from palm.model.model import Model
from palm.model.state import load_state, taking_state
from palm.model.trees import Tree, read_tree, write_tree
from palm.training.parallel.workers import Workers
from palm.training.run.folder import CHECKPOINT_FILES, RunFolder
from palm.training.run.identity import check_same

log = logging.getLogger(__name__)

MANIFEST, WEIGHTS, STATE = CHECKPOINT_FILES
CALLBACK = "callback "
"""Begins the names of the parts whose state may differ from worker to worker."""


class Stateful(Protocol):
    def get_extra_state(self) -> Any: ...
    def set_extra_state(self, state: Any) -> None: ...


class Checkpoints:
    """The `step-N` folders of a run. All workers call it, but only the leader needs the folder.

    Args:
        identity: What a run must share with a checkpoint to resume from it.
        conditions: What it must also share to repeat the same arithmetic.
    """

    def __init__(
        self,
        run: RunFolder,
        model: Model,
        parts: Mapping[str, Stateful],
        workers: Workers,
        *,
        identity: Mapping[str, Any],
        conditions: Mapping[str, Any],
        keep: int,
    ) -> None:
        self.run, self.model, self.parts, self.workers = run, model, parts, workers
        self.identity, self.conditions, self.keep = identity, conditions, keep

    def save(self, step: int) -> None:
        with taking_state(self.model) as weights:
            states = {name: part.get_extra_state() for name, part in self.parts.items()}
            own = None if self.workers.leads else self._own_share(weights, states)
            states["other_workers"] = self.workers.gather(own)[1:]
            self.workers.lead(self._write, step, weights, states)

    def restore(self) -> bool:
        """Load the newest intact checkpoint. False if there is none at all."""
        saved = self.workers.lead(self._read)
        if saved is None:
            return False
        folder, weights, states = saved
        others = states.pop("other_workers")
        if not self.workers.leads and len(others) == self.workers.count - 1:
            own = others[self.workers.rank - 1]
            weights, states = weights | own["weights"], states | own["states"]
        trim_to(self.model, weights)
        copies = fnmatch.filter(weights, "private.*.weight")
        if not dict(self.model.named_parameters()).keys() >= set(copies):
            raise PalmError(
                f"This trainer has merged its tasks' encoders since {folder} was written. Make "
                "the trainer and its backbone anew, and resume with those."
            )
        load_state(self.model, weights, folder)
        for name, part in self.parts.items():
            if name in states:
                part.set_extra_state(states.pop(name))
            else:
                log.warning(f"{folder} has no state for the {name}, which starts afresh.")
        return True

    def _own_share(self, weights: Tree, states: Tree) -> Tree:
        """Parameters are the same everywhere; buffers and extra state follow a worker's rows."""
        parameters = dict(self.model.named_parameters())
        return {
            "weights": {name: value for name, value in weights.items() if name not in parameters},
            "states": {name: state for name, state in states.items() if name.startswith(CALLBACK)},
        }

    def _write(self, step: int, weights: Tree, states: Tree) -> None:
        earlier = [saved for saved in self.run.steps() if saved < step]
        manifest = {"step": step, "identity": self.identity, "conditions": self.conditions}
        try:
            with writing_folder(self.run.checkpoint(step), shared=True) as draft:
                write_tree(draft / WEIGHTS, weights)
                write_tree(draft / STATE, states)
                write_with_checksums(draft, MANIFEST, {"format_version": RUN_VERSION, **manifest})
        except PalmError as error:
            then = f"goes on from step {earlier[0]}" if earlier else "starts afresh"
            raise PalmError(f"{error} With --resume, the run {then}.") from error
        for saved in earlier[self.keep - 1 :]:
            self.run.remove_checkpoint(saved)

    def _read(self) -> tuple[str, Tree, Tree] | None:
        broken = []
        for step in self.run.steps():
            folder = self.run.checkpoint(step)
            try:
                manifest = read_versioned(folder / MANIFEST, version=RUN_VERSION)
                verify(folder / MANIFEST, manifest)
            except DamagedError as error:
                log.warning(f"{error.fact} Falling back to an earlier checkpoint.")
                broken.append(step)
                continue
            manifest = upgrade_checkpoint(manifest)
            check_same(manifest["identity"], dict(self.identity), self.run.path)
            # They must not crowd out good ones later.
            for later in broken:
                self.run.remove_checkpoint(later)
            log.info(f"Resuming from {folder}.")
            self._compare_conditions(manifest["conditions"])
            state = upgrade_state(read_tree(folder / STATE))
            return str(folder), read_tree(folder / WEIGHTS, lazily=True), state
        if broken:
            why = "none of its checkpoints is intact"
            raise damaged(self.run.checkpoints, why, fix="Start anew with --overwrite.")
        log.info(f"{self.run.path} has no checkpoint yet, so the run starts afresh.")
        return None

    def _compare_conditions(self, saved: Mapping[str, Any]) -> None:
        changes = [
            f"{name} was {saved[name]}, is {now}"
            for name, now in self.conditions.items()
            if saved.get(name, now) != now
        ]
        if changes:
            log.warning(f"The run will differ from an unbroken one: {'; '.join(changes)}.")


def is_news(record: logging.LogRecord) -> bool:
    """A filter for those who resume every run, whether it has begun or not."""
    return "starts afresh" not in record.getMessage() or record.levelno > logging.INFO

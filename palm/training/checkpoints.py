"""Checkpoints: a mapping of objects that each give and take their state."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from palm.folders import DamagedError, damaged, read_sealed, remove, seal, verify, writing_folder
from palm.model.model import Model
from palm.model.state import load_state, taking_state
from palm.model.trees import read_tree, write_tree
from palm.training.run import check_same

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
MANIFEST, WEIGHTS, STATE = "checkpoint.json", "model.safetensors", "state.safetensors"


class Stateful(Protocol):
    def get_extra_state(self) -> Any: ...
    def set_extra_state(self, state: Any) -> None: ...


class Checkpoints:
    """The `step-N` folders of a run."""

    def __init__(
        self,
        folder: Path,
        model: Model,
        parts: Mapping[str, Stateful],
        identity: Mapping[str, Any],
        *,
        keep: int,
    ) -> None:
        self.folder, self.model, self.parts, self.identity = folder, model, parts, identity
        self.keep = keep

    def save(self, step: int) -> None:
        with writing_folder(self.folder / f"step-{step}") as draft:
            with taking_state(self.model) as weights:
                write_tree(draft / WEIGHTS, weights)
            write_tree(draft / STATE, {name: p.get_extra_state() for name, p in self.parts.items()})
            content = {"format_version": FORMAT_VERSION, "step": step, "identity": self.identity}
            seal(draft, MANIFEST, content)
        # Later ones can only be damaged leftovers, which must not crowd out the good ones.
        steps = self._steps()
        kept = [saved for saved in steps if saved <= step][: self.keep]
        for saved in steps.keys() - set(kept):
            remove(steps[saved])

    def restore(self) -> bool:
        """Load the newest intact checkpoint. False if there is none at all."""
        saved = self._steps()
        for folder in saved.values():
            try:
                manifest = read_sealed(folder / MANIFEST, version=FORMAT_VERSION)
                verify(folder / MANIFEST, manifest)
            except DamagedError as error:
                log.warning(f"{error.fact} Falling back to an earlier checkpoint.")
                continue
            check_same(manifest["identity"], self.identity, self.folder.parent)
            load_state(self.model, read_tree(folder / WEIGHTS), folder)
            states = read_tree(folder / STATE)
            for name in self.parts.keys() & states.keys():
                self.parts[name].set_extra_state(states.pop(name))
            log.info(f"Resuming from {folder}.")
            return True
        if saved:
            why = "none of its checkpoints is intact"
            raise damaged(self.folder, why, fix="Start anew with --overwrite.")
        return False

    def _steps(self) -> dict[int, Path]:
        """The checkpoints by step, newest first."""
        names = (re.fullmatch(r"step-(\d+)", path.name) for path in self.folder.glob("step-*"))
        return dict(sorted(((int(n[1]), self.folder / n[0]) for n in names if n), reverse=True))

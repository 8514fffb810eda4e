"""The one model that a run keeps."""

import logging
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from palm.datasets.scoring import Scores
from palm.files.checksums import DamagedError
from palm.files.folders import writing_folder
from palm.inference.manifest import MANIFEST, Manifest
from palm.model.finite import check_outputs
from palm.model.merging import trim_to
from palm.model.state import load_state
from palm.model.storage import describe_model, read_state
from palm.model.trees import Tree
from palm.training.callbacks.callback import Training
from palm.training.parallel.relaying import relay

log = logging.getLogger(__name__)

_TRIED_ROWS = 4


class KeptModel:
    """A run's `model` folder. All workers call it, but only the leader needs the folder."""

    def __init__(self, trainer: Training, folder: Path) -> None:
        self.trainer, self.workers, self.folder = trainer, trainer.workers, folder
        codecs = {name: task.codec for name, task in trainer.tasks.items()}
        # A model that cannot be saved must fail now, not after it is trained.
        with TemporaryDirectory() as scratch, writing_folder(Path(scratch, "model")) as draft:
            describe_model(trainer.model, codecs, draft)

    def save(self, step: int | None = None, scores: Mapping[str, Scores] | None = None) -> None:
        with self.trainer.averaged():
            self.workers.lead(self._write, step, scores)

    def load(self) -> int:
        """End the trainer's run with this model in it, and give the step that it is from."""
        trainer = self.trainer
        manifest = cache(lambda: Manifest.open(self.folder, allow_plugins=True))
        step, calibrations = self.workers.lead(lambda: _step_and_calibrations(manifest()))
        state = relay(self.workers, lambda: read_state(manifest()))
        trim_to(trainer.model, state)
        load_state(trainer.model, state, self.folder)
        trainer.learner.follow_model()
        for name, head in trainer.model.heads.items():
            head.target.calibration = calibrations[name]
        trainer.stopping = True
        if trainer.learner.average:
            trainer.learner.average.clear()
        return step

    def is_intact(self) -> bool:
        """If it is not, a warning says what is wrong."""
        return self.workers.lead(self._check)

    def _write(self, step: int | None, scores: Mapping[str, Scores] | None) -> None:
        """Weights can be finite and still so large that every answer overflows."""
        trainer = self.trainer
        for name, feed in trainer.recipe.main.feeds.items():
            first = np.arange(min(len(feed), _TRIED_ROWS))
            batch = feed.batches(first, limit=_TRIED_ROWS, seed=0, epoch=0)[0]
            check_outputs(trainer.model, batch.inputs, list(trainer.tasks[name].heads))
        trainer.save(self.folder, step, scores=scores, unfinished=scores is None)

    def _check(self) -> bool:
        if not (self.folder / MANIFEST).is_file():
            log.warning(f"{self.folder / MANIFEST} is missing.")
            return False
        try:
            Manifest.open(self.folder, allow_plugins=True)
        except DamagedError as error:
            log.warning(error.fact)
            return False
        return True


def _step_and_calibrations(manifest: Manifest) -> tuple[int, Tree]:
    return manifest.step, {head: manifest.calibration(head) for head in manifest.heads()}

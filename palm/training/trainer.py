"""The trainers that users make: the loop, with the methods that they ask for and a run folder."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from palm.backbones.backbone import Backbone
from palm.training.learner import Update
from palm.training.loop import Loop
from palm.training.methods.affinity import Affinity
from palm.training.methods.head_start import start_heads
from palm.training.methods.pcgrad import PCGrad
from palm.training.run.fitting import Fit
from palm.training.task import Task


class MultiHeadTrainer(Loop):
    """Trains several tasks on one backbone.

    Args:
        settings: The keys of a job's `trainer` section. `optimizer` and `callbacks` also take
            objects.
    """

    def __init__(self, backbone: Backbone, tasks: Sequence[Task], **settings: Any) -> None:
        super().__init__(backbone, tasks, **settings)
        methods = {PCGrad: self.settings.pcgrad, Affinity: self.settings.affinity}
        self.callbacks[:0] = [method() for method, asked in methods.items() if asked]

    def updates(self) -> Iterator[Update]:
        if self.step == 0 and self.plan.steps and self.settings.head_start != "random":
            started = time.perf_counter()
            start_heads(self)
            self.seconds += time.perf_counter() - started
        yield from super().updates()

    def fit(
        self, output: str | Path, *, resume: bool = False, overwrite: bool = False
    ) -> dict[str, Any]:
        """Train, log, evaluate and save into a run folder, and give its `results.json`."""
        return Fit(self, output).run(resume=resume, overwrite=overwrite)


class Trainer(MultiHeadTrainer):
    """Trains one task, with one head or several."""

    def __init__(self, backbone: Backbone, task: Task, **settings: Any) -> None:
        super().__init__(backbone, [task], **settings)

"""The trainers that users make: the loop, with the methods that they ask for and a run folder."""

import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from palm.backbones.backbone import Backbone
from palm.inference.manifest import Manifest
from palm.model.transfer import Transfer, gained_labels
from palm.targets.protocols import LearnsSoftLabels, offers
from palm.targets.spelling import shown
from palm.training.growing import GrowingLoop
from palm.training.learner import Update
from palm.training.methods.affinity import Affinity
from palm.training.methods.distillation import Distillation
from palm.training.methods.head_start import start_heads
from palm.training.methods.likeness_start import start_from_likeness
from palm.training.methods.pcgrad import PCGrad
from palm.training.methods.reminding import Reminder, labels_in_dev, make_up_rows
from palm.training.methods.row_start import start_from_rows
from palm.training.methods.straying import Straying
from palm.training.methods.unlabelled import add_made_up_rows
from palm.training.run.fitting import Fit
from palm.training.task import Task

_ROWS_TO_REMEMBER = 100


class MultiHeadTrainer(GrowingLoop):
    """Trains several tasks on one backbone.

    Args:
        settings: The keys of a job's `trainer` section. `optimizer` and `callbacks` also take
            objects.
    """

    def __init__(self, backbone: Backbone, tasks: Sequence[Task], **settings: Any) -> None:
        super().__init__(backbone, tasks, **settings)
        methods = {PCGrad: self.settings.pcgrad, Affinity: self.settings.affinity}
        self.callbacks[:0] = [method() for method, asked in methods.items() if asked]
        for task in self.tasks.values():
            if self.plan.quotas[task.name]:
                self._warn(*task.batch_warnings(self.settings, self.workers.count))

    def configure(self, began: Mapping[str, Any] | None = None) -> None:
        super().configure(began)
        others = [callback for callback in self.callbacks if not isinstance(callback, Straying)]
        self.callbacks = [Straying()] * self.settings.watch_heads + others

    def load_parts(
        self, model: str | Path, heads: Mapping[str, str], rename: Mapping[str, str] | None
    ) -> Transfer:
        earlier = Manifest.open(model, allow_plugins=True)
        taught = {one.student for one in self.callbacks if isinstance(one, Distillation)}
        for task in self.tasks.values():
            for head in [head for head in task.heads if head in heads]:
                if gained := gained_labels(self.model, head, earlier, heads[head]):
                    self._warn(f"Head {head!r} gains the labels {shown(gained)}.")
                    if head not in taught:
                        self._remind(task, head, earlier, heads[head], gained)
        return super().load_parts(model, heads, rename)

    def _remind(
        self, task: Task, head: str, earlier: Manifest, old: str, gained: list[str]
    ) -> None:
        target: Any = task.heads[head].target
        known = [label for label in target.labels if label not in gained]
        # With rows enough of every old label, the data is reminder enough.
        if not task.corpus.train or all(
            target.counts[label] >= _ROWS_TO_REMEMBER for label in known
        ):
            return
        if not offers(target, LearnsSoftLabels):
            self._warn(f"Head {head!r} may forget its old labels. Add some rows that have them.")
            return
        if earlier.plugins:
            self._warn(
                f"Head {head!r} may forget its old labels, as a model with plug-ins is not run "
                "unasked. Name that model as the head's `teacher`, or add rows of the old labels."
            )
            return
        add_made_up_rows(task.corpus, make_up_rows(task.corpus, known))
        self.callbacks.insert(0, Reminder(head, earlier.folder, old, gained))
        task.heads[head].target.calibration = earlier.calibration(old)
        if 2 * len(labels_in_dev(task.corpus, head) & {*known} - {"O"}) < len({*known} - {"O"}):
            task.corpus.half_seen.add(head)
            self._warn(
                f"Head {head!r} has dev rows for under half of its old labels, so it keeps its "
                "earlier calibration, and no score shows what it forgets. Add some to `dev`."
            )

    def updates(self) -> Iterator[Update]:
        if self.step == 0 and self.plan.steps:
            started = time.perf_counter()
            self.follow_backbone()
            for start in (start_heads, start_from_likeness, start_from_rows):
                start(self)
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

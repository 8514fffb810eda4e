"""Cut weights as a model again, which learns from the original on the run's rows."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from palm.analysis.shrinking.cutting import Weights
from palm.analysis.shrinking.sources import Origin
from palm.analysis.shrinking.units import best_units
from palm.backbones.transformer import Transformer, blank_weights
from palm.datasets.dataset import Batch
from palm.inference.manifest import Manifest
from palm.inference.route import Route
from palm.model.state import load_state
from palm.model.storage import make_heads
from palm.training.callbacks import Callback
from palm.training.corpus import Corpus
from palm.training.loop import Loop
from palm.training.methods.calibration import calibrate
from palm.training.methods.distillation import Distillation
from palm.training.methods.imitation import Imitation
from palm.training.task import Task

_SHARE_OF_USUAL_EPOCHS = 1 / 3
_TEACHER_SHARE = 0.5
_IMITATION_WEIGHT = 3.0
_TOKENS_A_UNIT = 8


class Recovery:
    """Makes the trainers of one model's smaller forms. They share its rows and its lessons."""

    def __init__(
        self,
        manifest: Manifest,
        weights: Weights,
        corpora: Mapping[str, Corpus],
        origins: Mapping[str, Origin],
        *,
        epochs: float | None = None,
        device: str = "auto",
    ) -> None:
        self.manifest, self.corpora = manifest, corpora
        calibrated = any(manifest.calibration(head) for head in manifest.heads())
        self._settings: dict[str, Any] = {"calibrate": calibrated, "device": device}
        self._options: dict[str, dict[str, Any]] = {
            name: {"auxiliary": task["auxiliary"], "batch_size": origins[name].batch_size}
            for name, task in manifest.tasks.items()
        }
        self.original = self.trainer(weights)
        usual = self.original.settings
        for name, task in self.original.tasks.items():
            passes = (task.options.epochs or usual.epochs or 1) * _SHARE_OF_USUAL_EPOCHS
            self._options[name]["epochs"] = epochs or passes
        rates = [origin.trainer.get("learning_rate") or 0 for origin in origins.values()]
        # The heads are trained already, so they need go no faster than the encoder.
        rate = max(usual.learning_rate or 0, *rates)
        self._settings |= {"learning_rate": rate, "head_learning_rate": rate}
        self._imitation = Imitation(self.original.model, _IMITATION_WEIGHT)
        self._teachers: list[Distillation] = []

    def trainer(self, weights: Weights) -> Loop:
        routes = {name: Route(c.reader, c.targets) for name, c in self.corpora.items()}
        heads, tasks = make_heads(self.manifest, routes), []
        for name, corpus in self.corpora.items():
            options = self._options[name] | {"private_layers": weights.private.get(name, 0)}
            tasks.append(
                Task(name, corpus.reader, {h: heads[h] for h in corpus.targets}, **options)
            )
            tasks[-1].corpus = corpus
        with blank_weights():
            backbone = Transformer(**weights.options)
        trainer = Loop(backbone, tasks, **self._settings)
        load_state(trainer.model, weights.state, self.manifest.folder)
        return trainer

    def recover(self, weights: Weights, callbacks: Sequence[Callback] = ()) -> Loop:
        """The encoder follows the original's; a head, the original's answers and the labels."""
        trainer = self.trainer(weights)
        self._teachers = self._teachers or self._make_teachers(self.manifest.folder)
        trainer.callbacks += [*self._teachers, *callbacks]
        with self._imitation.teaching(trainer):
            trainer.call("on_start")
            for _ in trainer.updates():
                pass
        trainer.call("on_end", {})
        calibrate(trainer)
        return trainer

    def with_fewer_units(self, weights: Weights, count: int) -> Weights:
        trainer = self.trainer(weights)
        sample = (
            (batch.inputs, list(task.heads))
            for task in trainer.tasks.values()
            for batch in _sample(trainer, task, _TOKENS_A_UNIT * weights.units)
        )
        return weights.with_units(best_units(trainer.model, sample, count))

    def _make_teachers(self, folder: Path) -> list[Distillation]:
        shares = {"weight": _TEACHER_SHARE, "final_weight": _TEACHER_SHARE}
        teachers = []
        for name, task in self.original.tasks.items():
            # A head with several losses has no one loss for a teacher to take a share of.
            single = self.original.program(name, "train").losses
            teachers += [
                Distillation(head, folder, head=head, allow_plugins=True, **shares)
                for head, target in task.corpus.targets.items()
                if target.teaching and head in single
            ]
        return teachers


def _sample(trainer: Loop, task: Task, tokens: int) -> Iterator[Batch]:
    """Shuffled training rows, until they have so many tokens or there are no more."""
    for update in range(trainer.plan.epoch_updates[task.name]):
        for batch in trainer.batches(task, *trainer.plan.rows_at(task.name, update), ()):
            yield batch
            if (tokens := tokens - batch.tokens) <= 0:
                return

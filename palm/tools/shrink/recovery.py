"""Cut weights as a model again, which learns from the original on the run's rows."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from palm.backbones.transformer import Transformer, blank_weights
from palm.datasets.codec import Codec
from palm.datasets.corpus import Corpus
from palm.datasets.dataset import Batch
from palm.inference.manifest import Manifest
from palm.inference.predictor import Predictor
from palm.model.state import load_state
from palm.model.storage import make_heads
from palm.targets.protocols import LearnsSoftLabels, offers
from palm.tools.shrink.cutting import Weights
from palm.tools.shrink.sources import Origin
from palm.tools.shrink.units import best_units
from palm.training.callbacks import Callback
from palm.training.loop import Loop
from palm.training.methods.distillation import Distillation
from palm.training.methods.imitation import Imitation
from palm.training.run.signals import postponing_signals
from palm.training.task import Task

_SHARE_OF_USUAL_EPOCHS = 1 / 2
_TEMPERATURE = 2.0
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
        self._rate = max(usual.learning_rate or 0, *rates)
        self._imitation = Imitation(self.original.model, _IMITATION_WEIGHT)
        self._teachers = list(self._make_teachers())
        self._units = weights.units

    def trainer(self, weights: Weights, **settings: float) -> Loop:
        codecs = {name: Codec(c.reader, c.targets) for name, c in self.corpora.items()}
        heads, tasks = make_heads(self.manifest, codecs), []
        for name, corpus in self.corpora.items():
            options = self._options[name] | {"private_layers": weights.private.get(name, 0)}
            tasks.append(
                Task(name, corpus.reader, {h: heads[h] for h in corpus.targets}, **options)
            )
            tasks[-1].corpus = corpus
        with blank_weights():
            backbone = Transformer(**weights.options)
        # The original's vectors leave nothing to overfit. The saved model keeps its own rates.
        backbone.dropout = backbone.attention_dropout = 0.0
        trainer = Loop(backbone, tasks, **self._settings, **settings)
        load_state(trainer.model, weights.state, self.manifest.folder)
        return trainer

    def recover(self, weights: Weights, callbacks: Sequence[Callback], *, gently: bool) -> Loop:
        """The encoder learns the original's vectors, and a head its answers or else the labels."""
        rate = self._rate / 2 if gently else self._rate
        # The heads are trained already, so they need go no faster than the encoder.
        trainer = self.trainer(weights, learning_rate=rate, head_learning_rate=rate)
        trainer.callbacks += [*self._teachers, *callbacks]
        with self._imitation.teaching(trainer):
            trainer.call("on_start")
            # Paddle makes an OSError of any exception in a backward pass.
            with postponing_signals() as signals:
                for _ in trainer.updates():
                    if signals:
                        break
        trainer.call("on_end", {})
        return trainer

    def with_fewer_units(self, weights: Weights, count: int) -> Weights:
        trainer = self.trainer(weights)
        for name, parameter in trainer.model.named_parameters():
            # Gradients have to flow through the layers, but none of their weights' is needed.
            if not name.startswith("heads.") and ".embeddings.norm." not in name:
                parameter.stop_gradient = True
        passes = (
            partial(trainer.learner.gradients, task, [batch], 1)
            if batch.labelled
            else partial(trainer.model.predict, batch.inputs, list(task.heads))
            for task in trainer.tasks.values()
            for batch in _sample(trainer, task, _TOKENS_A_UNIT * self._units)
        )
        return weights.with_units(best_units(trainer.model, passes, count))

    def _make_teachers(self) -> Iterator[Distillation]:
        codecs = {name: task.codec for name, task in self.original.tasks.items()}
        original = Predictor(codecs, self._imitation.predict)
        for name, task in self.original.tasks.items():
            # A head with several losses has no one loss for a teacher to take the place of.
            single = self.original.program(name, "train").losses
            for head, target in task.corpus.targets.items():
                if offers(target, LearnsSoftLabels) and head in single:
                    temperature = 1.0 if target.teaching.form == "value" else _TEMPERATURE
                    yield _FromOriginal(head, self.manifest.folder, original, temperature)


class _FromOriginal(Distillation):
    """From the original that is loaded already, so that one pass also gives its vectors."""

    def __init__(self, head: str, folder: Path, original: Predictor, temperature: float) -> None:
        super().__init__(
            head, folder, head=head, final_weight=1.0, temperature=temperature, allow_plugins=True
        )
        self._original = original

    def _open(self) -> Predictor:
        return self._original


def _sample(trainer: Loop, task: Task, tokens: int) -> Iterator[Batch]:
    """Shuffled training rows, until they have so many tokens or there are no more."""
    for update in range(trainer.plan.epoch_updates[task.name]):
        for batch in trainer.batches(task, *trainer.plan.rows_at(task.name, update), ()):
            yield batch
            if (tokens := tokens - batch.tokens) <= 0:
                return

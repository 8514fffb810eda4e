"""Cut weights as a model again, which learns from the original on the run's rows."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from palm.backbones.transformer import Transformer, blank_weights
from palm.datasets.codec import Codec
from palm.datasets.corpus import Corpus
from palm.datasets.dataset import Batch
from palm.inference.manifest import Manifest
from palm.model.model import Model
from palm.model.state import load_state
from palm.model.storage import make_heads
from palm.supervision.sources import TOKEN_VECTORS, Snapshot, Teacher
from palm.targets.protocols import LearnsSoftLabels, offers
from palm.tools.shrink.cutting import Weights
from palm.tools.shrink.units import best_units
from palm.training.callbacks.callback import Callback
from palm.training.labelling import as_teacher
from palm.training.recipe import Request
from palm.training.run.reopening import TaskData
from palm.training.run.signals import postponing_signals
from palm.training.task import Task
from palm.training.trainer import MultiHeadTrainer

_SHARE_OF_USUAL_EPOCHS = 1 / 2
_TEMPERATURE = 2.0
_VECTORS_WEIGHT = 3.0
_TOKENS_A_UNIT = 8


class Recovery:
    """Makes the trainers of one model's smaller forms. They share its rows and its soft labels."""

    def __init__(
        self,
        manifest: Manifest,
        weights: Weights,
        corpora: Mapping[str, Corpus],
        runs: Mapping[str, TaskData],
        *,
        epochs: float | None = None,
        device: str = "auto",
    ) -> None:
        self.manifest, self.corpora = manifest, corpora
        calibrated = any(manifest.calibration(head) for head in manifest.heads())
        self._settings: dict[str, Any] = {
            "calibrate": calibrated,
            "device": device,
            "self_training": False,
        }
        self._options: dict[str, dict[str, Any]] = {
            name: {"auxiliary": task.auxiliary, "batch_size": runs[name].batch_size}
            for name, task in manifest.tasks.items()
        }
        self.original = self.trainer(weights)
        usual = self.original.settings
        for name, options in self.original.recipe.options.items():
            passes = (options.epochs or usual.epochs or 1) * _SHARE_OF_USUAL_EPOCHS
            self._options[name]["epochs"] = epochs or passes
        rates = [(run.learning_rate or 0, run.layer_decay) for run in runs.values()]
        rates.append((usual.learning_rate or 0, usual.layer_decay))
        self._rate, self._settings["layer_decay"] = max(rates)
        self._teachers = self._make_teachers()
        self._units = weights.units

    def trainer(
        self,
        weights: Weights,
        teachers: Mapping[str, Mapping[str, Teacher]] | None = None,
        **settings: float | str,
    ) -> MultiHeadTrainer:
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
        # Built here, so that the trainer takes the heads as given and initialises none.
        Model(backbone, heads)
        # Unlabelled rows need a teacher, also where it is never asked as nothing is trained.
        unasked = {name: {TOKEN_VECTORS: Teacher(Snapshot(), TOKEN_VECTORS)} for name in codecs}
        request = Request(backbone, tasks, self._settings | settings, teachers=teachers or unasked)
        trainer = MultiHeadTrainer.of(request)
        load_state(trainer.model, weights.state, self.manifest.folder)
        return trainer

    def recover(
        self, weights: Weights, callbacks: Sequence[Callback], *, gently: bool
    ) -> MultiHeadTrainer:
        """The encoder learns the original's vectors, and a head its answers or else the labels."""
        rate = self._rate / 2 if gently else self._rate
        # The heads are trained already, so they need go no faster than the encoder.
        trainer = self.trainer(weights, self._teachers, learning_rate=rate, head_learning_rate=rate)
        trainer.callbacks += callbacks
        trainer.call("on_start")
        # Paddle makes an OSError of any exception in a backward pass.
        with postponing_signals() as signals:
            for _ in trainer.updates():
                if signals:
                    break
        trainer.call("on_end", {})
        return trainer

    def with_fewer_units(self, weights: Weights, count: int) -> Weights:
        # The pruners read the layers' values and gradients, which must be unrounded and unscaled.
        trainer = self.trainer(weights, precision="fp32")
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

    def _make_teachers(self) -> dict[str, dict[str, Teacher]]:
        original, teachers = as_teacher(self.original.model, self.original.tasks), {}
        for name, task in self.original.tasks.items():
            own = {TOKEN_VECTORS: Teacher(original, TOKEN_VECTORS, _VECTORS_WEIGHT, answers={})}
            # A head with several losses has no one loss for a teacher to take the place of.
            single = self.original.program(name, "train").losses
            for head, target in task.corpus.targets.items():
                if offers(target, LearnsSoftLabels) and head in single:
                    temperature = 1.0 if target.teaching.form == "value" else _TEMPERATURE
                    own[head] = Teacher(original, head, 1.0, 1.0, temperature, answers={})
            teachers[name] = own
        return teachers


def _sample(trainer: MultiHeadTrainer, task: Task, tokens: int) -> Iterator[Batch]:
    """Shuffled training rows, until they have so many tokens or there are no more."""
    main, seed = trainer.recipe.main, trainer.settings.seed
    for update in range(main.plan.epoch_updates[task.name]):
        rows, epoch = main.plan.rows_at(task.name, update)
        for batch in main.feeds[task.name].batches(rows, limit=len(rows), seed=seed, epoch=epoch):
            yield batch
            if (tokens := tokens - batch.tokens) <= 0:
                return

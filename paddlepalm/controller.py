"""Runs an old YAML job on the same trainers that scripts use."""

import logging
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from paddlepalm.bridge.declarations import Arrays
from paddlepalm.bridge.loading import Stored, load_weights
from paddlepalm.bridge.saving import save_checkpoint, save_for_prediction
from paddlepalm.jobs import parts
from paddlepalm.jobs.config import Keys, OldJob, Source, from_command_line
from paddlepalm.multihead_trainer import MultiHeadTrainer
from paddlepalm.trainer import Trainer
from palm import runtime
from palm.errors import PalmError, suggest

log = logging.getLogger(__name__)

INFER_MODEL = "infer_model"


class Controller:
    """Task `x` is read from `<task_dir>/x.yaml`. Paths are relative to the working folder.

    Args:
        config: The global file, or a dict of its keys. A file's keys yield to `--key value` on
            the script's command line.
    """

    def __init__(
        self, config: Source | OldJob, task_dir: str | Path = ".", for_train: bool = True
    ) -> None:
        if not isinstance(config, OldJob):
            arguments = [] if isinstance(config, Mapping) else sys.argv[1:]
            config = OldJob(config, task_dir, from_command_line(arguments, Keys.read(config)))
        self._job = job = config
        runtime.set_device("auto" if job.keys.flag("use_gpu", True) else "cpu")
        if for_train and "seed" in job.keys:
            runtime.seed(job.keys.whole("seed", least=0))
        self._trainer = _JobTrainer(job) if for_train else None
        self._loaded = False

    def load_pretrain(self, pretrain_path: str | Path | None = None) -> None:
        """Start from this folder, or else from the job's `pretrain_path`."""
        self._training().load_pretrain(pretrain_path or self._job.keys.text("pretrain_path"))
        self._loaded = True

    def train(self) -> None:
        keys, trainer = self._job.keys, self._training()
        if not self._loaded and "pretrain_path" in keys:
            self.load_pretrain()
        elif not self._loaded:
            log.warning("No pretrained weights were loaded, so training starts from random ones.")
        trainer.train(keys.whole("print_every_n_steps", 5, least=-1))

    def pred(self, task_instance: str, inference_model_dir: str | Path | None = None) -> Any:
        """Write the predictions for a task's `pred_file`; by default, of its own `infer_model`."""
        job = self._job
        if task_instance not in job.tasks:
            hint = suggest(task_instance, job.tasks, noun="tasks")
            raise PalmError(f"The job has no task {task_instance!r}. {hint}")
        task = job.tasks[task_instance]
        folder = inference_model_dir or Path(job.keys.text("save_path"), task.name, INFER_MODEL)
        backbone = parts.make_backbone(job, pairwise=False, training=False)
        head, trainer = parts.make_head(job, task, training=False), Trainer(task.name)
        trainer._owner = task.owner
        trainer.build_predict_forward(backbone, head)
        session = trainer._session
        load_weights(Stored(folder), session.scope, session.networks(), averaged=True, strict=True)
        trainer.fit_reader(parts.make_reader(job, task, backbone, training=False), "predict")
        return trainer.predict(parts.prediction_folder(job, task))

    def _training(self) -> "_JobTrainer":
        if self._trainer is None:
            raise PalmError("This Controller was made with for_train=False, and only predicts.")
        return self._trainer


class _JobTrainer(MultiHeadTrainer):
    """Saves when and where a job did."""

    def __init__(self, job: OldJob) -> None:
        self._job, keys = job, job.keys
        self._folder = Path(keys.text("save_path"))
        self._checkpoint_every = keys.period("save_ckpt_every_n_steps")
        self._model_every = keys.period("save_infermodel_every_n_steps")
        tasks = list(job.tasks.values())
        super().__init__([Trainer(task.name, task.mix_ratio) for task in tasks])
        backbones = {
            pairwise: parts.make_backbone(job, pairwise=pairwise, training=True)
            for pairwise in sorted({task.pairwise for task in tasks})
        }
        readers = []
        for task, trainer in zip(tasks, self._tasks, strict=True):
            # A job's scope need not be the name of a task.
            trainer._owner, trainer._auxiliary = task.owner, not task.is_target
            backbone = backbones[task.pairwise]
            trainer.build_forward(backbone, parts.make_head(job, task, training=True))
            readers.append(parts.make_reader(job, task, backbone, training=True))
        self.fit_readers_with_mixratio(readers, job.main.name, keys.amount("num_epochs"))
        self._quotas = self._done_at(self.overall_train_steps)
        self.build_backward(
            parts.make_optimizer(job, self.overall_train_steps),
            keys.amount("weight_decay", 0),
            keys.flag("use_ema", False),
            keys.get("ema_decay"),
        )

    def _step(self, batch: Arrays) -> tuple[Trainer, Arrays]:
        task, outputs = super()._step(batch)
        session, step, own = self._session, self.cur_train_step, task.cur_train_step
        due = {
            INFER_MODEL: own == self._quotas[task],
            f"{INFER_MODEL}.step{own}": self._model_every and not own % self._model_every,
        }
        for name in [name for name in due if due[name] and not task._auxiliary]:
            network = session.network(task.name, training=True)
            save_for_prediction(self._folder / task.name / name, session.scope, [network])
        every = self._checkpoint_every
        if step == self.overall_train_steps or (every and not step % every):
            folder = self._folder / "ckpt" / f"step_{step}"
            save_checkpoint(folder, session.scope, session.networks())
        return task, outputs

"""A whole run around the loop: logging, evaluating, keeping the best model, and resuming."""

import logging
import signal
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from palm.errors import PalmError
from palm.folders import DamagedError, write_json
from palm.model.state import load_state
from palm.model.storage import describe_model, read_state
from palm.serving.manifest import Manifest
from palm.serving.scoring import Scores
from palm.training.checkpoints import Checkpoints
from palm.training.identity import identify
from palm.training.learner import Update
from palm.training.run import RunFolder
from palm.training.selection import Selection
from palm.training.signals import Interrupted, deferring_signals

if TYPE_CHECKING:
    from palm.training.trainer import MultiHeadTrainer

log = logging.getLogger(__name__)

Results = dict[str, Any]


class Fit:
    """Every worker runs all of this, but only the leader writes."""

    def __init__(
        self, trainer: "MultiHeadTrainer", output: str | Path, job: str | None = None
    ) -> None:
        self.trainer, self.settings, self.workers = trainer, trainer.settings, trainer.workers
        self.folder = RunFolder(output)
        self.job = job
        self.selection = Selection(list(trainer.tasks.values()), self.settings)
        self.keeps_best = self.settings.keep_model == "best" and bool(self.selection.metrics)
        with TemporaryDirectory() as scratch:
            # A model that cannot be saved must fail now, not after it is trained.
            describe_model(
                trainer.model, {n: t.route for n, t in trainer.tasks.items()}, Path(scratch)
            )
        self.identity = identify(trainer)
        self.checkpoints = Checkpoints(
            self.folder.checkpoints,
            trainer.model,
            self._stateful_parts(),
            self.identity,
            keep=self.settings.keep_checkpoints,
        )
        self._evaluated_at: int | None = None

    def run(self, *, resume: bool, overwrite: bool) -> Results:
        leads = self.workers.leads
        with self.folder.claim(resume=resume, overwrite=overwrite) if leads else nullcontext():
            self._wait_for_all()
            if resume and (results := self.folder.finished(self.identity)):
                log.info(f"The run in {self.folder.path} has already finished.")
                self._load_kept_model()
                return results
            resumed = resume and self.checkpoints.restore()
            if resumed:
                self._check_best_model()
            self._wait_for_all()
            if leads and resumed:
                self.folder.rewind(self.trainer.step)
            elif leads:
                self.folder.begin(self.identity, self.job)
            self.trainer.call("on_start")
            self._train()
            return self._finish()

    def _train(self) -> None:
        trainer, settings = self.trainer, self.settings
        if any("." in name for name in settings.best_metric or ()) and not trainer.step:
            # A mistyped metric must fail now, and only an evaluation tells the metrics' names.
            self.selection.value(trainer.evaluate())
        with deferring_signals() as signals:
            for update in trainer.updates():
                step = update.step
                last = step == trainer.plan.steps or trainer.stopping
                if step % settings.log_every == 0 or last:
                    self._log(_record(update))
                due = (
                    step % settings.eval_every == 0
                    if settings.eval_every
                    else step in trainer.plan.round_ends
                )
                if due or last:
                    self._evaluate()
                if self.selection.exhausted and not last:
                    log.info(
                        f"Stopping at step {step}: {settings.patience} evaluations brought no gain."
                    )
                    trainer.stopping = True
                stop = max(self.workers.gather(signals[0] if signals else 0))
                if (
                    stop or (settings.save_every and step % settings.save_every == 0)
                ) and self.workers.leads:
                    self.checkpoints.save(step)
                if stop:
                    self._wait_for_all()
                    name = signal.Signals(stop).name
                    raise Interrupted(f"{name}: saved step {step}. Continue with --resume.", stop)

    def _evaluate(self) -> None:
        trainer = self.trainer
        with trainer.averaged():
            scores = trainer.evaluate()
            self._evaluated_at = trainer.step
            if (
                self.selection.judge(scores, trainer.step)
                and self.keeps_best
                and self.workers.leads
            ):
                trainer.save(self.folder.model)
        if scores:
            self._log({"step": trainer.step, "dev": scores})
            trainer.call("after_evaluation", scores)

    def _finish(self) -> Results:
        trainer = self.trainer
        if trainer.plan.steps == 0:
            self._evaluate()
        kept_step = self.selection.best_step if self.keeps_best else None
        if kept_step is None and self.workers.leads:
            trainer.save(self.folder.model)
        self._wait_for_all()
        self._load_kept_model()
        kept_step = trainer.step if kept_step is None else kept_step
        if kept_step != self._evaluated_at:
            trainer.evaluate("dev")
        trainer.evaluate("test")
        done = trainer.plan.updates_until(trainer.step)
        results: Results = {
            "steps": trainer.step,
            "model_step": kept_step,
            "workers": self.workers.count,
            "train_seconds": trainer.seconds,
            "tokens_per_second": trainer.tokens / trainer.seconds if trainer.seconds else 0.0,
            "updates": {t: {"planned": n, "done": done[t]} for t, n in trainer.plan.quotas.items()},
        }
        for split in ("dev", "test"):
            results[split] = {head: s.metrics() for head, s in trainer.scored[split].items()}
            if groups := self._breakdown(split):
                results[f"{split}_by_group"] = groups
        trainer.call("on_end", results)
        if self.workers.leads:
            write_json(self.folder.results, results)
        return results

    def _load_kept_model(self) -> None:
        """End with the model that was saved, so that the final scores are that model's."""
        trainer = self.trainer
        manifest = Manifest.open(self.folder.model, allow_plugins=True)
        load_state(trainer.model, read_state(manifest), manifest.folder)
        trainer.stopping = True
        if trainer.average:
            trainer.average.clear()

    def _check_best_model(self) -> None:
        if not self.keeps_best or self.selection.best_step is None:
            return
        try:
            Manifest.open(self.folder.model, allow_plugins=True)
        except PalmError as error:
            fact = error.fact if isinstance(error, DamagedError) else "The best model is gone."
            log.warning(f"{fact} The best model will be chosen from the evaluations still to come.")
            self.selection.best = self.selection.best_step = None

    def _breakdown(self, split: str) -> dict[str, Scores]:
        scored = self.trainer.scored[split]
        return {
            head: scored[head].by(task.options.group_by)
            for task in self.trainer.tasks.values()
            for head in task.heads
            if task.options.group_by and head in scored
        }

    def _stateful_parts(self) -> dict[str, Any]:
        trainer, learner = self.trainer, self.trainer.learner
        parts = {
            "trainer": trainer,
            "selection": self.selection,
            "optimizer": learner.updater,
            "average": learner.average,
            "loss_weights": learner.weights,
            "precision": learner.precision,
        }
        for callback in trainer.callbacks:
            name = f"callback {type(callback).__name__}"
            parts[name + "+" * sum(key.startswith(name) for key in parts)] = callback
        return {name: part for name, part in parts.items() if hasattr(part, "get_extra_state")}

    def _log(self, record: dict[str, Any]) -> None:
        if self.workers.leads:
            self.folder.log(record)

    def _wait_for_all(self) -> None:
        self.workers.gather(None)


def _record(update: Update) -> dict[str, Any]:
    return {key: value for key, value in vars(update).items() if value != {} and key != "tokens"}

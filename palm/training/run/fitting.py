"""A whole run around the loop: logging, evaluating, keeping the best model, and resuming."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

from palm.config.settings import Settings
from palm.datasets.scoring import baseline_scores
from palm.errors import PalmError
from palm.files.folders import write_json
from palm.migrations.runs import Identity
from palm.training.calibration import calibrate, fit_thresholds, prepare_calibration
from palm.training.callbacks.callback import Training
from palm.training.evaluation import score_task
from palm.training.learner import Update
from palm.training.parallel.sharding import Sharded
from palm.training.run.checkpoints import CALLBACK, Checkpoints, Stateful
from palm.training.run.folder import RunFolder
from palm.training.run.identity import check_same, conditions_of, identify, list_changes
from palm.training.run.keeping import KeptModel
from palm.training.run.notes import stage_notes
from palm.training.run.selection import Selection
from palm.training.run.signals import Interrupted, deferring_signals
from palm.training.run.tensorboard import TensorBoard
from palm.training.run.verdicts import warn_of_failures, warn_of_lost_starts

log = logging.getLogger(__name__)

Results = dict[str, Any]
TrainerT = TypeVar("TrainerT", bound=Training)


class _Warnings(logging.Handler):
    def __init__(self, earlier: Sequence[str]) -> None:
        super().__init__(logging.WARNING)
        self.said = dict.fromkeys(earlier)

    def emit(self, record: logging.LogRecord) -> None:
        self.said[record.getMessage()] = None


class Fit(Generic[TrainerT]):
    """Every worker runs all of this, but only the leader reads and writes the folder."""

    def __init__(
        self, trainer: TrainerT, output: str | Path, job: Callable[[], str] | None = None
    ) -> None:
        self.trainer, self.workers = trainer, trainer.workers
        self.folder = RunFolder(output)
        self.job = job
        if self.settings.tensorboard:
            # An earlier `fit` may have left one for another folder.
            others = [one for one in trainer.callbacks if not isinstance(one, TensorBoard)]
            trainer.callbacks = [*others, TensorBoard(output)]
        self.selection = _selection(trainer)
        self.kept = KeptModel(trainer, self.folder.model)
        self._scored_kept_model = self._has_started = False
        self._failures: dict[str, str] = {}

    @property
    def settings(self) -> Settings:
        return self.trainer.settings

    @property
    def keeps_best(self) -> bool:
        return self.settings.keep_model == "best" and bool(self.selection.metrics)

    def run(
        self, *, resume: bool, overwrite: bool, then: Sequence[Callable[[], object]] = ()
    ) -> Results:
        """`then` is what the leader does with the finished run, before it lets go of the folder."""
        with ExitStack() as held:
            self._check_workers_agree()
            claim = self.folder.claim(resume=resume, overwrite=overwrite)
            self.workers.lead(held.enter_context, claim)
            with self._noting_problems():
                results = self._fit(resume)
            for step in then if self.workers.leads else ():
                step()
            return results

    @contextmanager
    def _noting_problems(self) -> Iterator[None]:
        """Keep the run's warnings, and the error that ends it, for its report."""
        warnings = _Warnings(self.trainer.warnings)
        logging.getLogger("palm").addHandler(warnings)
        error = None
        try:
            yield
        except BaseException as failure:
            error = str(failure) if isinstance(failure, PalmError | Interrupted) else repr(failure)
            raise
        finally:
            logging.getLogger("palm").removeHandler(warnings)
            if self._has_started and self.workers.leads and (warnings.said or error):
                # A full disk may be the very error.
                with suppress(PalmError):
                    said = sorted(warnings.said, key=lambda one: one not in self._failures.values())
                    problems = {"warnings": said, "error": error}
                    write_json(self.folder.problems, problems)

    def _fit(self, resume: bool) -> Results:
        began = self.workers.lead(self.folder.began_with) if resume else None
        self._identify(began)
        prepare_calibration(self.trainer)
        results = self.workers.lead(self.folder.finished) if began else None
        if results and self.kept.is_intact():
            log.info(f"The run in {self.folder.path} has already finished.")
            self.kept.load()
            return results
        self._start(resume, told_of_model=bool(results))
        self._has_started = True
        self.trainer.initialize()
        with deferring_signals() as signals:
            self.trainer.call("on_start")
            if self.trainer.step == 0 and self.trainer.recipe.scores_start:
                self._evaluate()
            self._train(signals)
            results = self._finish()
            if stop := self._agree_to_stop(signals):
                raise Interrupted(f"the run has finished in {self.folder.path}.", stop)
        return results

    def _identify(self, began: Identity | None) -> None:
        """A run that has begun in the folder must be this run."""
        trainer = self.trainer
        self.identity = identify(trainer, began)
        if began:
            check_same(began, self.identity, self.folder.path)
        self.checkpoints = Checkpoints(
            self.folder,
            trainer.model,
            _stateful_parts(trainer, self.selection),
            self.workers,
            identity=self.identity,
            conditions=conditions_of(trainer),
            keep=self.settings.keep_checkpoints,
        )

    def _check_workers_agree(self) -> None:
        first, *others = self.workers.gather(identify(self.trainer))
        for rank, theirs in enumerate(others, 1):
            if changes := list_changes(first, theirs):
                raise PalmError(
                    f"From worker 0 to worker {rank}, the job changes:\n{changes}\n"
                    "Give every machine the same job and data."
                )

    def _start(self, resume: bool, *, told_of_model: bool) -> None:
        trainer, selection = self.trainer, self.selection
        if resume and self.checkpoints.restore():
            self.workers.lead(self.folder.rewind, trainer.step, self.identity)
            has_best = self.keeps_best and selection.best_step is not None
            if has_best and (told_of_model or not self.kept.is_intact()):
                log.warning("The best model will be chosen from the evaluations still to come.")
                selection.best = selection.best_step = None
            return
        self.workers.lead(self.folder.begin, self.identity, self.job and self.job())

    def _train(self, signals: Sequence[int]) -> None:
        trainer, settings = self.trainer, self.settings
        for update in trainer.updates():
            step, stop = update.step, self._agree_to_stop(signals)
            if step - 1 == trainer.recipe.merge_step:
                # The lone models cannot be the run's, however well they have scored.
                self.selection.best = self.selection.best_step = None
            last = step == trainer.recipe.steps or trainer.stopping
            if last or step % settings.log_every == 0:
                self._log(_record(update))
            if last or self._evaluation_is_due(step):
                self._evaluate()
                if self.selection.exhausted and not last:
                    why = f"{settings.patience} evaluations (trainer.patience) brought no gain"
                    is_final = trainer.stage is trainer.recipe.stages[-1]
                    log.info(f"{'Stopping' if is_final else 'Moving on'} at step {step}: {why}.")
                    self.selection.waited = 0
                    trainer.end_stage()
                    step = trainer.step
                stop = self._agree_to_stop(signals)
            if stop or (settings.save_every and step % settings.save_every == 0):
                self.workers.lead(self.folder.sync_log)
                self.checkpoints.save(step)
            if stop:
                raise Interrupted(f"saved step {step}. Continue with --resume.", stop)

    def _log(self, record: dict[str, Any]) -> None:
        stage = self.trainer.stage
        where = {} if stage is self.trainer.recipe.main else {"stage": stage.name}
        self.workers.lead(self.folder.log, record | where)

    def _agree_to_stop(self, signals: Sequence[int]) -> int:
        """A signal that any worker has had, or 0. One worker's `stopping` becomes everyone's."""
        wishes = self.workers.gather((signals[0] if signals else 0, self.trainer.stopping))
        self.trainer.stopping = any(stopping for _, stopping in wishes)
        return max(int(number) for number, _ in wishes)

    def _evaluation_is_due(self, step: int) -> bool:
        """Every stage ends with one, and only the main stage has more."""
        recipe, stage, every = self.trainer.recipe, self.trainer.stage, self.settings.eval_every
        own = step - recipe.first_step(stage)
        regular = own % every == 0 if every else own in stage.plan.round_ends
        return own == stage.plan.steps or (regular and stage is recipe.main)

    def _evaluate(self) -> None:
        trainer = self.trainer
        with trainer.averaged():
            fit_thresholds(trainer)
            scores = trainer.evaluate()
            trainer.remember_lone_models()
            best = self.selection.judge(scores, trainer.step)
            if best and self.keeps_best:
                self.kept.save()
        prepare_calibration(trainer)
        self._scored_kept_model = best or not self.keeps_best
        if scores:
            self._log({"step": trainer.step, "dev": scores})
            trainer.call("after_evaluation", scores)

    def _finish(self) -> Results:
        trainer = self.trainer
        if not self.keeps_best or self.selection.best_step is None:
            self.kept.save()
        # The final scores are those of the model as it was saved.
        model_step = self.kept.load()
        if calibrate(trainer) or not self._scored_kept_model:
            trainer.evaluate("dev")
        trainer.evaluate("test")
        results = _results(trainer, model_step)
        self._failures = warn_of_failures(trainer)
        if self._failures:
            results["at_baseline"] = list(self._failures)
        recipe = trainer.recipe
        is_needed = len(recipe.stages) > 1 or recipe.cosine_heads
        records = self.workers.lead(self.folder.records) if is_needed else []
        warn_of_lost_starts(trainer, records)
        if notes := [
            *trainer.notes,
            *stage_notes(trainer.recipe, records, trainer.step, model_step),
        ]:
            results["notes"] = notes
        self.kept.save(model_step, {split: results[split] for split in ("dev", "test")})
        trainer.call("on_end", results)
        self.workers.lead(write_json, self.folder.results, results)
        return results


def _selection(trainer: Training) -> Selection:
    judged = [task for task in trainer.tasks.values() if not task.options.auxiliary]
    selection = Selection(
        [task.corpus for task in judged], trainer.settings, trainer.recipe.unjudged
    )
    if any("." in name for name in trainer.settings.best_metric or ()):
        # A mistyped metric must fail now, and only scoring some rows tells the metrics' names.
        tasks = [task for task in judged if "dev" in task.corpus.held_out]
        scored = [
            score_task(trainer.learner, trainer.recipe, task, "dev", most=2) for task in tasks
        ]
        selection.value({head: one.metrics() for of in scored for head, one in of.items()})
    return selection


def _stateful_parts(trainer: Training, selection: Selection) -> dict[str, Stateful]:
    learner = trainer.learner
    parts: dict[str, Any] = {
        "trainer": trainer,
        "selection": selection,
        "optimizer": learner.updater,
        "average": learner.average,
        "loss_weights": learner.weights,
        "precision": learner.precision,
    }
    if learner.own is not None:
        for name in [name for name in ("optimizer", "average") if parts[name]]:
            parts[name] = Sharded(parts[name], learner.own, trainer.workers)
    for callback in trainer.callbacks:
        name = CALLBACK + type(callback).__name__
        if hasattr(callback, "get_extra_state") != hasattr(callback, "set_extra_state"):
            raise PalmError(
                f"The {name} needs both get_extra_state and set_extra_state, or neither."
            )
        while name in parts:
            name += "+"
        parts[name] = callback
    return {name: part for name, part in parts.items() if hasattr(part, "get_extra_state")}


def _record(update: Update) -> dict[str, Any]:
    return {key: value for key, value in vars(update).items() if value != {} and key != "tokens"}


def _results(trainer: Training, model_step: int) -> Results:
    done = Counter(trainer.recipe.updates_until(trainer.step))
    done.subtract(trainer.skipped)
    results: Results = {
        "steps": trainer.step,
        "model_step": model_step,
        "workers": trainer.workers.count,
        "train_seconds": trainer.seconds,
        "tokens_per_second": trainer.tokens / trainer.seconds if trainer.seconds else 0.0,
        "updates": {t: {"planned": n, "done": done[t]} for t, n in trainer.recipe.quotas.items()},
    }
    results["baseline"] = baseline_scores(trainer.scored["dev"])
    for split in ("dev", "test"):
        scored = trainer.scored[split]
        results[split] = {head: of_head.metrics() for head, of_head in scored.items()}
        groups = {
            head: scored[head].by(task.options.group_by)
            for task in trainer.tasks.values()
            for head in task.heads
            if task.options.group_by and head in scored
        }
        if groups:
            results[f"{split}_by_group"] = groups
    return results

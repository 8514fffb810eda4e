"""A progress bar for training or, where stderr is no terminal, a line now and then."""

import time
from types import TracebackType
from typing import TYPE_CHECKING, Any

from rich import progress

from palm.cli.terminal import harmless, say, stderr
from palm.tools.progress import ShowsProgress, describe_scores, describe_update

if TYPE_CHECKING:
    from palm.datasets.scoring import Scores
    from palm.training.callbacks.callback import Training
    from palm.training.learner import Update

_SECONDS_BETWEEN_LINES = 15


class Progress(ShowsProgress):
    def __init__(self) -> None:
        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.description}", markup=False),
            console=stderr,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=2,
            disable=not stderr.is_terminal,
        )
        self._last_line = time.monotonic()

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *error: type[BaseException] | BaseException | TracebackType | None) -> None:
        self._bar.stop()

    def on_start(self, trainer: "Training") -> None:
        if trainer.workers.leads:
            quotas = ", ".join(f"{task} {count:,}" for task, count in trainer.recipe.quotas.items())
            kernels = f"{trainer.learner.kernels.name} kernels{_where(trainer)}"
            if steps := trainer.recipe.steps:
                say(f"Training {steps:,} updates ({quotas}) with {kernels}.")
            self._task = self._bar.add_task("", total=trainer.recipe.steps, completed=trainer.step)
            self._bar.start()

    def after_update(self, trainer: "Training", update: "Update") -> None:
        if not trainer.workers.leads:
            return
        status = describe_update(trainer, update)
        self._bar.update(self._task, completed=update.step, description=harmless(status))
        if self._bar.disable and time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            say(f"step {update.step:,} of {trainer.recipe.steps:,}: {status}")

    def after_evaluation(self, trainer: "Training", scores: "Scores") -> None:
        if trainer.workers.leads:
            say(f"step {trainer.step:,}, dev: {describe_scores(trainer, scores)}")

    def on_end(self, trainer: "Training", results: dict[str, Any]) -> None:
        if self._bar.tasks:
            self._bar.remove_task(self._task)


def _where(trainer: "Training") -> str:
    from palm.runtime import on_cpu, paddle

    return "" if on_cpu() else f", on {paddle.get_device()} in {trainer.learner.precision.name}"

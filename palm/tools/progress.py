"""How far a run has come: in words, and as a bar in a notebook."""

import time
from html import escape
from typing import TYPE_CHECKING, Any

from palm.datasets.scoring import Scores, baseline_scores
from palm.training.callbacks.callback import Callback
from palm.training.run.selection import selection_metric

if TYPE_CHECKING:
    from palm.training.callbacks.callback import Training
    from palm.training.learner import Update

_SECONDS_BETWEEN_DRAWINGS = 0.5


def describe_update(trainer: "Training", update: "Update") -> str:
    return f"{update.task} loss {update.loss:.3f}, {trainer.tokens / trainer.seconds:,.0f} tokens/s"


def describe_scores(trainer: "Training", scores: Scores) -> str:
    """Each head's score by the metric that usually chooses the best model, and its baseline."""
    scored, parts = trainer.scored.get("dev", {}), []
    baselines = baseline_scores({head: scored[head] for head in scores if head in scored})
    for task in trainer.tasks.values():
        for head in [head for head in task.heads if head in scores]:
            metric = selection_metric(task.corpus, head)
            beside = f" (baseline {baselines[head][metric]:.4f})" if head in baselines else ""
            parts.append(f"{head} {metric} {scores[head][metric]:.4f}{beside}")
    return ", ".join(parts)


class ShowsProgress(Callback):
    """It only watches, and starts anew with each run, so one can follow many."""


class NotebookProgress(ShowsProgress):
    """One output of the running cell, redrawn in place. It needs no widgets."""

    def on_start(self, trainer: "Training") -> None:
        from IPython.display import DisplayHandle

        self._output, self._update, self._scores = DisplayHandle(), "", ""
        self._output.display(self._bar(trainer), raw=True)
        self._drawn = time.monotonic()

    def after_update(self, trainer: "Training", update: "Update") -> None:
        self._update = describe_update(trainer, update)
        if time.monotonic() - self._drawn > _SECONDS_BETWEEN_DRAWINGS:
            self._draw(trainer)

    def after_evaluation(self, trainer: "Training", scores: Scores) -> None:
        self._scores = f"dev at step {trainer.step:,}: {describe_scores(trainer, scores)}"
        self._draw(trainer)

    def on_end(self, trainer: "Training", results: dict[str, Any]) -> None:
        self._update = f"kept the model of step {results['model_step']:,}"
        self._scores = results["dev"] and f"dev: {describe_scores(trainer, results['dev'])}"
        self._draw(trainer)

    def _draw(self, trainer: "Training") -> None:
        self._output.update(self._bar(trainer), raw=True)
        self._drawn = time.monotonic()

    def _bar(self, trainer: "Training") -> dict[str, str]:
        step, steps = trainer.step, trainer.recipe.steps
        text = "; ".join(filter(None, [f"step {step:,} of {steps:,}", self._update, self._scores]))
        bar = f'<progress value="{step if steps else 1}" max="{steps or 1}"></progress>'
        # The class keeps a notebook from taking a name with dollar signs for a formula.
        words = f'<span class="tex2jax_ignore mathjax_ignore">{escape(text)}</span>'
        return {"text/plain": text, "text/html": f"{bar} {words}"}

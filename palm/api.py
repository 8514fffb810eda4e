"""The calls that most programs need: check a job, train it, and load what it made."""

import os
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from palm.job.reading import JobSource, read_job

if TYPE_CHECKING:
    from palm.inference.predictor import Predictor
    from palm.training.callbacks.callback import Callback


def train(
    job: JobSource,
    *overrides: str,
    resume: bool = False,
    overwrite: bool = False,
    folds: int | None = None,
    callbacks: Sequence["Callback"] = (),
) -> dict[str, Any]:
    """Run a job, given as a file or a mapping, and give its `results.json`.

    Overrides are dotted, as on the command line: `palm.train("job.yaml", "trainer.epochs=1")`.
    With `folds`, the job is first cross-validated. A notebook shows a progress bar.
    """
    valid = read_job(job, overrides)
    from rich.console import Console

    from palm.job.running import run_job
    from palm.tools.progress import NotebookProgress, ShowsProgress
    from palm.tools.report import Reporter, write_report

    if Console().is_jupyter and not any(isinstance(one, ShowsProgress) for one in callbacks):
        callbacks = [*callbacks, NotebookProgress()]
    run = run_job
    if folds is not None:
        from palm.tools.cross_validation import run_with_folds

        run = partial(run_with_folds, folds=folds)
    callbacks = [*callbacks, Reporter(valid.output)]
    then = [partial(write_report, valid.output)]
    return run(valid, resume=resume, overwrite=overwrite, callbacks=callbacks, then=then)


def check(job: JobSource, *overrides: str, suspects: bool = False) -> dict[str, Any]:
    """Audit a job's data, refuse whatever `train` would, and give the JSON of `palm check`."""
    valid = read_job(job, overrides)
    from palm.tools.check.audit import audit

    return audit(valid, suspects=suspects)


def load(
    model: str | os.PathLike[str],
    *,
    allow_plugins: bool = False,
    batch_size: int = 32,
    device: str | None = None,
) -> "Predictor":
    """Open a run folder, its model folder or a bundle. Code that it names runs only if allowed.

    `device` is "auto", "cpu", or one such as "gpu" or "npu:1"; by default, Paddle's current one.
    """
    from palm.model.opening import open_predictor

    return open_predictor(model, allow_plugins=allow_plugins, batch_size=batch_size, device=device)

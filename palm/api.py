"""The two calls that most programs need: train a job, and load what it made."""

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
    callbacks: Sequence["Callback"] = (),
) -> dict[str, Any]:
    """Run a job, given as a file or a mapping, and give its `results.json`.

    Overrides are dotted, as on the command line: `palm.train("job.yaml", "trainer.epochs=1")`.
    """
    valid = read_job(job, overrides)
    from palm.job.running import run_job
    from palm.tools.report import Reporter, write_report

    callbacks = [*callbacks, Reporter(valid.output)]
    then = [partial(write_report, valid.output)]
    return run_job(valid, resume=resume, overwrite=overwrite, callbacks=callbacks, then=then)


def load(
    model: str | os.PathLike[str],
    *,
    allow_plugins: bool = False,
    batch_size: int = 32,
    device: str | None = None,
) -> "Predictor":
    """Open a run folder, its model folder or a bundle. Code that it names runs only if allowed.

    `device` is "auto", "cpu", "gpu" or "gpu:N"; by default, Paddle's current one.
    """
    from palm.model.opening import open_predictor

    return open_predictor(model, allow_plugins=allow_plugins, batch_size=batch_size, device=device)

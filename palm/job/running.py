"""A job from its data to its finished run folder."""

from collections.abc import Sequence
from typing import Any

from palm.config.schema import Job
from palm.job.data import plan_updates, read_data
from palm.training.callbacks import Callback
from palm.training.run import RunFolder


def run_job(
    job: Job, *, resume: bool = False, overwrite: bool = False, callbacks: Sequence[Callback] = ()
) -> dict[str, Any]:
    RunFolder(job.output).check_free(resume=resume, overwrite=overwrite)
    corpora = read_data(job)
    plan_updates(job, corpora)
    # Only now, so that a mistake in the job or its data never waits for Paddle to load.
    from palm.job.building import build_trainer
    from palm.job.filling import fill_job
    from palm.training.fitting import Fit

    trainer = build_trainer(job, corpora, callbacks)
    return Fit(trainer, job.output, fill_job(job, trainer)).run(resume=resume, overwrite=overwrite)

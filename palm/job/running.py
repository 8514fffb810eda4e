"""A job from its data to its finished run folder."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from palm.config.schema import Job
from palm.errors import about, require_extra
from palm.export.bundle import check_exportable, export_model
from palm.job.data import plan_updates, read_data
from palm.training.callbacks import Callback
from palm.training.run.folder import RunFolder

log = logging.getLogger(__name__)


def run_job(
    job: Job, *, resume: bool = False, overwrite: bool = False, callbacks: Sequence[Callback] = ()
) -> dict[str, Any]:
    if int(os.environ.get("PADDLE_TRAINERS_NUM", "1")) > 1:
        from palm.training.parallel.joining import join_workers

        # Before the data is read, so that the others notice if this one fails on its files.
        join_workers(job.trainer.device)
    RunFolder(job.output).check_free(resume=resume, overwrite=overwrite)
    if job.trainer.tensorboard:
        require_extra("tensorboard", "trainer.tensorboard", "tensorboardX")
    if job.export:
        with about("export"):
            check_exportable(job.export.format, job.export.int8)
    corpora = read_data(job)
    plan_updates(job, corpora)
    # Only now, so that a mistake in the job or its data never waits for Paddle to load.
    from palm.job.building import build_trainer
    from palm.job.filling import fill_job
    from palm.training.run.fitting import Fit

    trainer = build_trainer(job, corpora, callbacks)
    results = Fit(trainer, job.output, fill_job(job, trainer)).run(
        resume=resume, overwrite=overwrite
    )
    if job.export and is_leader():
        bundle = Path(job.output) / "bundle"
        export_model(job.output, bundle, allow_plugins=True, **job.export.model_dump())
        log.info(f"Exported {bundle}")
    return results


def is_leader() -> bool:
    """Whether this process trains alone or is the one among its workers that writes."""
    return os.environ.get("PADDLE_TRAINER_ID", "0") == "0"

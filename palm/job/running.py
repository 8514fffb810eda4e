"""A job from its data to its finished run folder."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from palm.config.machine import worker_count
from palm.config.schema import Job
from palm.data.row import Row
from palm.datasets.corpus import Corpus
from palm.errors import about, require_extra
from palm.export.bundle import (
    check_exportable,
    check_replaceable,
    dry_run_export,
    export_model,
    refresh_bundle,
)
from palm.job.data import read_data
from palm.migrations.runs import Identity
from palm.plugins import is_plugin
from palm.training.callbacks.callback import Callback
from palm.training.run.folder import RunFolder

if TYPE_CHECKING:
    from palm.training.run.fitting import Fit
    from palm.training.trainer import MultiHeadTrainer

log = logging.getLogger(__name__)


def run_job(
    job: Job,
    *,
    resume: bool = False,
    overwrite: bool = False,
    callbacks: Sequence[Callback] = (),
    then: Sequence[Callable[[], object]] = (),
) -> dict[str, Any]:
    """`then` is done by the leader after any export, while the run's folder is still locked."""
    if worker_count() > 1:
        from palm.training.parallel.joining import join_workers

        # Before the data is read, so that the others notice if this one fails on its files.
        join_workers(job.trainer.device)
    check_output(job, resume=resume, overwrite=overwrite)
    folder = RunFolder(job.output)
    fit = prepare(job, callbacks, began=_began_with(folder) if resume else None)
    return fit.run(
        resume=resume, overwrite=overwrite, then=[partial(_export, job, folder, fit), *then]
    )


def check_output(job: Job, *, resume: bool, overwrite: bool) -> None:
    """Refuse a folder that the run, or its export, may not write."""
    folder = RunFolder(job.output)
    folder.check_free(resume=resume, overwrite=overwrite)
    if job.export:
        check_replaceable(folder.bundle.resolve(), folder.model.resolve())


def _began_with(folder: RunFolder) -> Identity | None:
    """Only the leader's machine need have the folder. A lone process does not wait for Paddle."""
    if worker_count() == 1:
        return folder.began_with()
    from palm.training.parallel.workers import Workers

    return Workers().lead(folder.began_with)


def _export(job: Job, run: RunFolder, fit: "Fit[MultiHeadTrainer]") -> None:
    if job.export:
        dev = _dev_in_memory(job, fit) if job.export.int8 else None
        export_model(run.path, run.bundle, dev=dev, allow_plugins=True, **job.export.model_dump())
        log.info(f"Exported {run.bundle}")
    else:
        refresh_bundle(run)


def _dev_in_memory(job: Job, fit: "Fit[MultiHeadTrainer]") -> dict[str, list[Row]] | None:
    """The exported tasks' dev rows, if some are in no file that the run's job could name."""
    heads = job.export and job.export.heads
    corpora = {
        name: task.corpus
        for name, task in fit.trainer.tasks.items()
        if "dev" in task.corpus.held_out
        and (task.heads.keys() & heads if heads else not task.options.auxiliary)
    }
    if all(corpus.file("dev").files for corpus in corpora.values()):
        return None
    return {name: list(corpus.rows("dev")) for name, corpus in corpora.items()}


def prepare(
    job: Job,
    callbacks: Sequence[Callback] = (),
    corpora: Mapping[str, Corpus] | None = None,
    began: Identity | None = None,
) -> "Fit[MultiHeadTrainer]":
    """All that comes before the first update, and so every refusal. Nothing is written."""
    if job.trainer.tensorboard:
        require_extra("tensorboard", "trainer.tensorboard", "tensorboardX")
    if job.export:
        with about("export"):
            check_exportable(job.export.format, job.export.int8)
    corpora = corpora or read_data(job, began)

    # Only now, so that a mistake in the data never waits for Paddle to load.
    from palm.job.building import build_trainer
    from palm.job.filling import fill_job
    from palm.training.run.fitting import Fit

    trainer = build_trainer(job, corpora, callbacks, began)
    if job.export and _has_plugin_layers(job):
        codecs = {name: task.codec for name, task in trainer.tasks.items()}
        with about("export"):
            dry_run_export(trainer.model, codecs, job.export.format)
    return Fit(trainer, job.output, partial(fill_job, job, trainer))


def _has_plugin_layers(job: Job) -> bool:
    return is_plugin(job.backbone.type) or any(is_plugin(h.type) for h in job.heads().values())


def is_leader() -> bool:
    """Whether this process trains alone or is the one among its workers that writes."""
    return os.environ.get("PADDLE_TRAINER_ID", "0") == "0"

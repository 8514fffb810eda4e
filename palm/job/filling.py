"""The job as it was run, with its defaults written out."""

from typing import Any

from palm.config.loading import dump_yaml
from palm.config.memory_rows import MemoryRows
from palm.config.schema import HeadSpec, Job
from palm.heads import Head
from palm.job.head_keys import head_section
from palm.job.revisions import resolved_revision
from palm.plugins import keywords_of
from palm.training.callbacks.callback import Training
from palm.training.defaults import CHOSEN, CHOSEN_BY_TASK


def as_chosen(job: Job, trainer: Training) -> Job:
    """The job with what the trainer has chosen for it, as if the user had written that."""
    settings = job.trainer.model_copy(update={k: getattr(trainer.settings, k) for k in CHOSEN})
    tasks = {
        name: spec.model_copy(
            update=trainer.recipe.options[name].model_dump(include=set(CHOSEN_BY_TASK))
        )
        for name, spec in job.tasks.items()
    }
    return job.model_copy(update={"trainer": settings, "tasks": tasks})


def fill_job(job: Job, trainer: Training) -> str:
    """YAML that repeats the run. A key that is null is off, or settled by the files themselves."""
    return dump_yaml(filled_job(job, trainer))


def filled_job(job: Job, trainer: Training) -> dict[str, Any]:
    filled = as_chosen(job, trainer).model_dump()
    options = trainer.model.backbone.options()
    # A `pooling` that is set stands for all of a sentence encoder's modules.
    is_one_mode = not options.get("projections") and "+" not in options.get("pooling", "")
    settable = ["pooling"] * is_one_mode + ["dropout"] * (
        options.get("attention_dropout") in (None, options.get("dropout"))
    )
    filled["backbone"] = job.backbone.given() | {
        key: options[key] for key in settable if key in options
    }
    filled["backbone"] |= resolved_revision(job)
    for name, written in filled["tasks"].items():
        task = trainer.tasks[name]
        written |= {key: str(rows) for key, rows in written.items() if isinstance(rows, MemoryRows)}
        resolved = task.corpus.reader.options()
        written["reader"] |= {key: resolved[key] for key in written["reader"] if key in resolved}
        for head, spec in job.tasks[name].heads.items():
            written["heads"][head] = _fill_head(spec, task.heads[head])
    return filled


def _fill_head(spec: HeadSpec, head: Head) -> dict[str, Any]:
    if spec.share:
        return {**spec.given(), "label": head.target.label, "weight": spec.weight}
    used = keywords_of(type(head)) | keywords_of(type(head.target)) | head.options()
    used |= {"label": head.target.label, "labels": None, "target": {}}
    keys = head_section(spec.type)(**spec.given()).model_dump()
    return {key: used.get(key, value) for key, value in keys.items()} | spec.given()

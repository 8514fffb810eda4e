"""A job's teachers, and the unlabelled rows that they label."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from palm.config.schema import HeadSpec, Job, TeacherSpec
from palm.datasets.codec import Codec
from palm.datasets.corpus import Corpus
from palm.errors import PalmError, about
from palm.inference.manifest import Manifest
from palm.training.callbacks import Callback
from palm.training.methods.teacher import Teacher, choose_head
from palm.training.methods.unlabelled import add_rows


def teachers_of(heads: Mapping[str, HeadSpec]) -> dict[str, TeacherSpec]:
    return {name: t for name, head in heads.items() if (t := head.teacher)}


def taught_by(head: str, spec: HeadSpec) -> dict[str, Any] | None:
    """What the manifest of a head's teacher says of the head that teaches, labels included."""
    teacher = spec.teacher
    if teacher is None:
        return None
    heads = _manifest(teacher).heads()
    return heads[choose_head(list(heads), head, teacher.head)]


def add_unlabelled(job: Job, corpora: Mapping[str, Corpus]) -> None:
    """Append each task's unlabelled rows, and check its teachers before any weights are loaded."""
    for name, task in job.tasks.items():
        corpus = corpora[name]
        if task.unlabelled:
            add_rows(corpus, task.unlabelled)
        for head, teacher in teachers_of(task.heads).items():
            with about(f"tasks.{name}.heads.{head}.teacher"):
                manifest = _manifest(teacher)
                if manifest.folder.resolve().parent == Path(job.output).resolve():
                    raise PalmError("this run would replace its teacher. Choose another `output`.")
                Teacher(manifest.codecs(), Codec(corpus.reader, corpus.targets), head, teacher)


def make_teachers(job: Job) -> list[Callback]:
    from palm.training.methods.distillation import Distillation

    return [
        Distillation(head, **spec.model_dump()) for head, spec in teachers_of(job.heads()).items()
    ]


def _manifest(teacher: TeacherSpec) -> Manifest:
    return Manifest.open(teacher.model, allow_plugins=teacher.allow_plugins)

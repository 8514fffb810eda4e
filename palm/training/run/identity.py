"""What a resumed run must have in common with the run that it continues."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from palm import runtime
from palm.files.folders import file_checksum
from palm.plugins import Component, keywords_of
from palm.runtime import paddle
from palm.training.task import Task

if TYPE_CHECKING:
    from palm.training.trainer import MultiHeadTrainer


def identify(trainer: "MultiHeadTrainer") -> dict[str, Any]:
    """All that decides the run. Files count by their content, so a run can move."""
    tasks = trainer.tasks
    return {
        "backbone": trainer.model.backbone.options(),
        "order": [[name, *task.heads] for name, task in tasks.items()],
        "tasks": {name: _identify_task(task) for name, task in tasks.items()},
        "trainer": trainer.settings.deciding(),
        "encoded": {
            name: task.corpus.train.fingerprint for name, task in tasks.items() if task.corpus.train
        },
    }


def conditions_of(trainer: "MultiHeadTrainer") -> dict[str, Any]:
    """What may change between two sittings, at the price of other rounding or other dropout."""
    return {
        "workers": trainer.workers.count,
        "threads": runtime.threads(),
        "device": paddle.get_device().partition(":")[0],
        "kernels": "static" if trainer.settings.static else trainer.learner.kernels.name,
        "Paddle": paddle.__version__,
    }


def _identify_task(task: Task) -> dict[str, Any]:
    corpus = task.corpus
    splits = [split for split in ("train", "dev") if split in corpus.files]
    return {
        **task.options.model_dump(exclude={"group_by"}),
        **{split: {"content": _content(Path(corpus.files[split]))} for split in splits},
        "tokenizer": {"content": corpus.reader.tokenizer.fingerprint},
        "reader": corpus.reader.options(),
        "heads": {
            name: {**_in_full(head), "target": None, **_in_full(head.target)}
            for name, head in task.heads.items()
        },
    }


def _in_full(component: Component) -> dict[str, Any]:
    """With the defaults, as a run's own job.yaml writes them out and must resume it too."""
    defaults = keywords_of(type(component)).items()
    return {k: v for k, v in defaults if isinstance(v, str | int | float)} | component.options()


def _content(path: Path) -> list[str]:
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [file_checksum(file) for file in files if file.is_file()]

"""What a resumed run must have in common with the run that it continues."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from palm.folders import file_checksum
from palm.training.task import Task

if TYPE_CHECKING:
    from palm.training.trainer import MultiHeadTrainer


def identify(trainer: "MultiHeadTrainer") -> dict[str, Any]:
    return {
        "backbone": trainer.model.backbone.options(),
        "tasks": {name: _identify_task(task) for name, task in trainer.tasks.items()},
        "trainer": trainer.settings.deciding(),
    }


def _identify_task(task: Task) -> dict[str, Any]:
    corpus = task.corpus
    files = {
        split: Path(corpus.files[split]) for split in ("train", "dev") if split in corpus.files
    }
    return {
        **task.options.model_dump(exclude={"group_by"}),
        **{split: {"data": _content(path)} for split, path in files.items()},
        "reader": corpus.reader.options(),
        "heads": {
            name: {**head.options(), "target": None, **head.target.options()}
            for name, head in task.heads.items()
        },
    }


def _content(path: Path) -> list[str]:
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [file_checksum(file) for file in files if file.is_file()]

"""`palm migrate`, and what `palm train` does with a job of PaddlePALM."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from palm.cli.terminal import say
from palm.errors import PalmError

if TYPE_CHECKING:
    from paddlepalm.jobs.config import OldJob


def migrate(
    job: Annotated[Path, typer.Argument(metavar="JOB", help="The old job's global YAML file.")],
    output: Annotated[Path, typer.Argument(metavar="OUT", help="A new folder to write to.")],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="Old keys, such as pretrain_path=FOLDER."),
    ] = None,
    weights: Annotated[
        Path | None, typer.Option(help="A checkpoint or an infer_model to make a model from.")
    ] = None,
    task_dir: Annotated[Path | None, typer.Option(help="The folder of the task files.")] = None,
) -> None:
    """Turn a job of PaddlePALM, and its trained weights, into a palm job and model."""
    if not is_old_job(job):
        raise PalmError(f"{job} is no job of PaddlePALM: it has no `task_instance`.")
    old = _read(job, [*(overrides or []), *([f"task_dir={task_dir}"] if task_dir else [])])
    from paddlepalm.jobs.migration import JOB, MODEL, migrate_job

    migrate_job(old, output, weights)
    say(f"Wrote {output / JOB}" + (f" and {output / MODEL}" if weights else ""))


def is_old_job(path: Path) -> bool:
    from palm.config.loading import read_yaml

    data, _ = read_yaml(path)
    return isinstance(data, dict) and "task_instance" in data and "tasks" not in data


def train_old_job(path: Path, overrides: Sequence[str], *, overwrite: bool) -> None:
    """Overrides are the old job's global keys, and `task_dir`."""
    job = _read(path, overrides)
    folder = Path(job.keys.text("save_path"))
    saved = [folder / "ckpt", *(folder / name / "infer_model" for name in job.tasks)]
    if not overwrite and any(earlier.exists() for earlier in saved):
        raise PalmError(
            f"{folder} holds an earlier run. Pass --overwrite, or save_path=FOLDER for another."
        )
    from paddlepalm import Controller

    with redirect_stdout(sys.stderr):
        Controller(job).train()
    say(f"Saved the checkpoint and the inference models in {folder}")


def _read(path: Path, overrides: Sequence[str]) -> "OldJob":
    from paddlepalm.jobs.config import Keys, OldJob

    given: dict[str, Any] = {}
    for override in overrides:
        key, equals, given[key] = override.partition("=")
        if not equals or not key or "." in key:
            raise PalmError(
                f"{override!r} is no override for a job of PaddlePALM. Write one of its keys and a "
                "value, as in num_epochs=1."
            )
    task_dir = given.pop("task_dir", None)
    if task_dir is None:
        # A script told the Controller where its tasks were; the file does not say.
        first = Keys.read(path).under(Keys.read(given)).names("task_instance")[0]
        folders = [path.parent / "tasks", path.parent, Path("tasks"), Path()]
        found = [folder for folder in folders if (folder / f"{first}.yaml").is_file()]
        if not found:
            raise PalmError(f"There is no {first}.yaml beside {path}. Add task_dir=FOLDER.")
        task_dir = found[0]
    return OldJob(path, task_dir, given)

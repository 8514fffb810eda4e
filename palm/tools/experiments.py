"""What `compare` and `tune` have in common: they train one job many times, over many sittings."""

import os
import pkgutil
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from palm import heads, model, training
from palm.config.schema import Job
from palm.errors import PalmError, each_once, filtered
from palm.training.defaults import CHOSEN, CHOSEN_BY_TASK
from palm.training.run import verdicts
from palm.training.run.checkpoints import is_news


def refuse_workers(advice: str) -> None:
    if int(os.environ.get("PADDLE_TRAINERS_NUM", "1")) > 1:
        raise PalmError(f"Each of these runs takes one process. {advice}")


@contextmanager
def without_repeated_messages() -> Iterator[None]:
    """Every run reads the same files, and would say the same of them."""
    with ExitStack() as held:
        for room in (heads, model, training):
            for module in pkgutil.walk_packages(room.__path__, f"{room.__name__}."):
                # What happens to one run's folder is news each time.
                keep = is_news if module.name.startswith("palm.training.run.") else each_once()
                held.enter_context(filtered(module.name, keep))
        # A poor trial is no news, and the experiment has its own verdict.
        held.enter_context(filtered(verdicts.__name__, lambda _: False))
        yield


def failure_to_write(error: BaseException | None, advice: str) -> PalmError | None:
    """A full disk or the like among an error's causes, without a lone run's advice to --resume."""
    while error is not None:
        if isinstance(error, OSError) or isinstance(error.__cause__, OSError):
            return PalmError(f"{error} {advice}")
        error = error.__cause__
    return None


def callbacks_of(job: Job) -> list[dict[str, Any]]:
    """A run's identity leaves them out. Their files count by name, so that a folder can move."""
    callbacks = job.model_dump()["trainer"]["callbacks"]
    return [callback | {"type": Path(callback["type"]).name} for callback in callbacks]


def keys_set(job: Job) -> list[str]:
    """Those that the user has set, of the keys that palm would otherwise choose."""
    keys = [f"trainer.{key}" for key in CHOSEN if key in job.trainer.given()]
    for name, task in job.tasks.items():
        keys += [f"tasks.{name}.{key}" for key in CHOSEN_BY_TASK if getattr(task, key) is not None]
    return keys


def has_lost_keys(job: Job, earlier: Collection[str]) -> bool:
    """Whether the user has removed one of the `keys_set`, whose value then was no default."""
    return not set(earlier) <= set(keys_set(job))

"""Adding tasks to a finished model, whose own tasks go on answering exactly as they did."""

from collections.abc import Mapping
from typing import Any

from palm.errors import PalmError
from palm.inference.manifest import Manifest
from palm.model.model import Model
from palm.model.private import can_branch
from palm.model.storage import load_model
from palm.plugins import keywords_of
from palm.training.task import Task, read_tasks


def carry_tasks(earlier: Manifest, model: Model, new: Mapping[str, Task]) -> dict[str, Task]:
    """The earlier model's tasks, with no data. Their heads are put into `model`."""
    theirs, routes = load_model(earlier)
    if not can_branch(theirs.backbone):
        raise PalmError("Only a model on palm's own encoder can be extended. Use `start_from`.")
    model.backbone.continue_from(theirs.backbone.options())
    ours, saved = _shape(model), _shape(theirs)
    for key in [key for key in ours | saved if ours.get(key) != saved.get(key)]:
        raise PalmError(
            f"The backbone's {key} is {ours.get(key)}, but the earlier tasks need {saved.get(key)}."
        )
    for kind, same in (
        ("task", new.keys() & routes),
        ("head", set(model.heads) & set(theirs.heads)),
    ):
        if same:
            raise PalmError(
                f"{earlier.folder} already has a {kind} {min(same)!r}. Rename the new one or, to "
                "train the old one further, use `start_from`."
            )
    tasks = {}
    for name, route in routes.items():
        heads = {head: theirs.heads[head] for head in route.targets}
        count = theirs.private_count(name)
        tasks[name] = task = Task(
            name, route.reader, heads, auxiliary=route.auxiliary, private_layers=count
        )
        task.corpus.is_read = task.is_carried = True
    read_tasks([*tasks.values(), *new.values()])
    model.heads.update(theirs.heads)
    return tasks


def _shape(model: Model) -> dict[str, Any]:
    options = keywords_of(type(model.backbone)) | model.backbone.options()
    return {key: value for key, value in options.items() if "dropout" not in key}

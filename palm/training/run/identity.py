"""What makes a run the run that it is: its data, starting weights, teachers and settings."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from palm import runtime
from palm.config.machine import processor_name
from palm.config.section import Section
from palm.errors import PalmError
from palm.plugins import Component, keywords_of
from palm.runtime import paddle
from palm.training.loop import Loop
from palm.training.methods.distillation import Distillation
from palm.training.run.folder import FORMAT_VERSION
from palm.training.task import Task

Identity = dict[str, Any]

_MOST_CHANGES = 20


def identify(trainer: Loop, began: Identity | None = None) -> Identity:
    """Files count by their content, so a run can move.

    Given the identity that a run `began` with, whatever was added since and is still at its default
    is left out: a later palm, or a later version of a plug-in, changes no older run.
    """
    began = began or {}
    tasks = {
        name: _identify_task(task, began.get("tasks", {}).get(name), trainer.settings.calibrate)
        for name, task in trainer.tasks.items()
    }
    teachers = [callback for callback in trainer.callbacks if isinstance(callback, Distillation)]
    identity = {
        "format_version": began.get("format_version", FORMAT_VERSION),
        "backbone": _known(
            trainer.model.backbone.options(), began.get("backbone"), trainer.model.backbone
        ),
        "order": [[name, *task.heads] for name, task in trainer.tasks.items()],
        "tasks": tasks,
        "trainer": _known(trainer.settings.deciding(), began.get("trainer"), trainer.settings),
        "starting weights": {part: {"content": [crc]} for part, crc in trainer.origins.items()},
        "teachers": {teacher.student: teacher.get_extra_state() for teacher in teachers},
        "encoded": {
            name: _encoded(trainer.tasks[name], tasks[name])
            for name in tasks
            if trainer.tasks[name].corpus.train
        },
    }
    return {
        key: json.loads(json.dumps(identity[key])) for key in identity if key in (began or identity)
    }


def conditions_of(trainer: Loop) -> dict[str, Any]:
    """What may change between two sittings, at the price of other rounding or other dropout."""
    return {
        "workers": trainer.workers.count,
        "threads": runtime.threads(),
        "device": paddle.get_device().partition(":")[0],
        "kernels": "static" if trainer.settings.static else trainer.learner.kernels.name,
        "precision": trainer.learner.precision.name,
        "processor": processor_name(),
        "Paddle": paddle.__version__,
    }


def check_same(saved: Identity, now: Identity, run: Path) -> None:
    if changes := list_changes(saved, now):
        raise PalmError(
            f"{run} cannot be resumed, as the job has changed:\n{changes}\n"
            "Undo the change, or start anew with --overwrite or another `output`."
        )


def list_changes(saved: Identity, now: Identity) -> str:
    """A line for each difference between two identities."""
    saved, now = _with_both_rates(saved), _with_both_rates(now)
    keys = [key for key in now if key not in ("encoded", "format_version")]
    changes = [change for key in keys for change in _changes(saved.get(key), now[key], key)]
    # Most changes show here too, so this is told only if nothing else explains it.
    changes = changes or [
        f"  tasks.{task}.train: its reader now makes other rows of the same file"
        for task, fingerprint in now["encoded"].items()
        if fingerprint != saved.get("encoded", {}).get(task)
    ]
    return "\n".join(changes[:_MOST_CHANGES])


def _with_both_rates(identity: Identity) -> Identity:
    """A pretrained model names its rate on attention; a run's job.yaml leaves it to `dropout`."""
    backbone = identity.get("backbone", {})
    if "dropout" not in backbone or backbone.get("attention_dropout") is not None:
        return identity
    return identity | {"backbone": backbone | {"attention_dropout": backbone["dropout"]}}


def _identify_task(task: Task, began: Identity | None, calibrate: bool) -> Identity:
    corpus, reader, of_heads = task.corpus, task.corpus.reader, (began or {}).get("heads", {})
    heads = {}
    for name, head in task.heads.items():
        options = {**_in_full(head), "target": None, **_in_full(head.target)}
        if not calibrate:
            options |= {k: v for k, v in _un(head.target).items() if options.get(k) is None}
        heads[name] = _known(options, of_heads.get(name), head, head.target)
    splits = [split for split in ("train", "dev") if split in corpus.files]
    return {
        **_known(
            task.options.model_dump(exclude={"group_by"})
            | {"private_layers": task.options.private_layers or None},
            began,
            task.options,
        ),
        **{split: {"content": corpus.file(split).content()} for split in splits},
        **({"dev": corpus.dev_share} if corpus.dev_share else {}),
        "tokenizer": {"content": reader.tokenizer.fingerprint},
        "reader": _known(reader.options(), began and began["reader"], reader),
        "heads": heads,
    }


def _encoded(task: Task, identity: Identity) -> str | None:
    targets = {
        head: {
            key: identity["heads"][head][key] if key in _un(target) else value
            for key, value in target.options().items()
            if key in identity["heads"][head]
        }
        for head, target in task.corpus.targets.items()
    }
    return task.corpus.train and task.corpus.train.fingerprint_of(identity["reader"], targets)  # type: ignore[return-value]


def _un(target: Any) -> dict[str, Any]:
    return {"threshold": 0.5} if type(target).__name__ == "LabelSets" else {}


def _in_full(component: Component) -> dict[str, Any]:
    """With the defaults, as a run's own job.yaml writes them out and must resume it too."""
    defaults = keywords_of(type(component)).items()
    return {k: v for k, v in defaults if isinstance(v, str | int | float)} | component.options()


def _known(options: Mapping[str, Any], saved: Identity | None, *owners: Any) -> dict[str, Any]:
    """The options, less those that `saved` lacks and that are at their owners' defaults."""
    defaults: dict[str, Any] = {}
    for cls in map(type, owners):
        if issubclass(cls, Section):
            defaults |= {key: field.default for key, field in cls.model_fields.items()}
        else:
            defaults |= keywords_of(cls)
    return {
        key: value
        for key, value in options.items()
        if saved is None or key in saved or value != defaults.get(key)
    }


def _changes(saved: Any, now: Any, at: str) -> Iterator[str]:
    if saved == now:
        return
    if not (isinstance(saved, dict) and isinstance(now, dict)):
        yield f"  {at}: was {str(saved)[:200]}, is {str(now)[:200]}"
    elif list(now) == ["content"]:
        yield f"  {at}: the file's content differs"
    else:
        for key in {**saved, **now}:
            yield from _changes(saved.get(key), now.get(key), f"{at}.{key}")

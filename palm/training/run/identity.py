"""What makes a run the run that it is: its data, starting weights, teachers and settings."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from palm import runtime
from palm.config.machine import processor_name
from palm.config.section import Section
from palm.errors import PalmError
from palm.migrations.runs import RUN_VERSION, Identity
from palm.plugins import Component, keywords_of
from palm.runtime import paddle
from palm.supervision.feed import Feed
from palm.targets import LabelSets
from palm.training.callbacks.callback import Training
from palm.training.task import Task

_MOST_CHANGES = 20


def identify(trainer: Training, began: Identity | None = None) -> Identity:
    """Files count by their content, so a run can move.

    Given the identity that a run `began` with, whatever was added since and is still at its default
    is left out: a later palm, or a later version of a plug-in, changes no older run.
    """
    began = began or {}
    recipe, backbone = trainer.recipe, trainer.model.backbone
    tasks = {
        name: _identify_task(trainer, task, began.get("tasks", {}).get(name))
        for name, task in trainer.tasks.items()
    }
    corpora = {name: task.corpus for name, task in trainer.tasks.items() if not task.is_carried}
    rules = next(iter(corpora.values())).rules
    for task in () if rules.fits_encoder else tasks.values():
        task["reader"].pop("truncate", None)  # The rules say so already.
    identity = {
        "format_version": RUN_VERSION,
        "backbone": _known(backbone.options(), began.get("backbone"), backbone),
        "order": [[name, *task.heads] for name, task in trainer.tasks.items()],
        "tasks": tasks,
        "trainer": _known(trainer.settings.deciding(), began.get("trainer"), trainer.settings),
        "rules": asdict(rules),
        "starting weights": {part: {"content": [crc]} for part, crc in trainer.origins.items()},
        "teachers": recipe.teacher_identities,
        **{
            split: {
                # Their number changes with the test file, whose rows are kept out of them.
                name: {"content": [*corpus.file(split).content(), len(getattr(corpus, split))]}
                for name, corpus in corpora.items()
                if split in corpus.files
            }
            for split in ("unlabelled", "weak")
        },
        "encoded": {name: _encoded(feed, tasks[name]) for name, feed in recipe.main.feeds.items()},
    }
    return {
        key: json.loads(json.dumps(identity[key])) for key in identity if key in (began or identity)
    }


def continues(trainer: Training, began: Identity) -> bool:
    """Whether the trainer is set up as a run was when it began."""
    return not list_changes(began, identify(trainer, began))


def conditions_of(trainer: Training) -> dict[str, Any]:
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


def _identify_task(trainer: Training, task: Task, began: Identity | None) -> Identity:
    corpus, reader, of_heads = task.corpus, task.corpus.reader, (began or {}).get("heads", {})
    heads, chosen = {}, trainer.recipe.options[task.name]
    for name, head in task.heads.items():
        options = {**_in_full(head), "target": None, **_in_full(head.target)}
        if isinstance(head.target, LabelSets) and not trainer.settings.calibrate:
            options["threshold"] = options["threshold"] or 0.5
        heads[name] = _known(options, of_heads.get(name), head, head.target)
    splits = [split for split in ("train", "dev") if split in corpus.files]
    return {
        **_known(
            chosen.model_dump(exclude={"group_by"})
            | {"private_layers": chosen.private_layers or None},
            began,
            chosen,
        ),
        **{split: {"content": corpus.file(split).content()} for split in splits},
        **({"dev": corpus.dev_share} if corpus.dev_share else {}),
        "tokenizer": {"content": reader.tokenizer.fingerprint},
        "reader": _known(reader.options(), began and began["reader"], reader),
        "heads": heads,
    }


def _encoded(feed: Feed, identity: Identity) -> str:
    """Stands for the rows as they were encoded, under the options that the identity has."""
    targets = {}
    for head, target in feed.codec.targets.items():
        known = identity["heads"][head]
        own = {key: value for key, value in target.options().items() if key in known}
        targets[head] = {key: known[key] if value is None else value for key, value in own.items()}
    return feed.dataset.fingerprint_of(identity["reader"], targets)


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

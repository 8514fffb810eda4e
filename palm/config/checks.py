"""Mistakes that span several keys.

They are sought in the raw data, whatever its shape, so that they come in one list with the rest.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from palm.config.paths import DATA_FILES, SAVED_MODELS, find_keys, inputs_replaced, plugin_files
from palm.config.section import KeyPath, Problem
from palm.errors import suggest

_SIZES = ("hidden_size", "layers", "attention_heads")
_OF_EACH_SHARER = {"share", "weight", "teacher", "label", "head", "relations", "rename", "offsets"}
_OWN_TASK = "changes the text that the backbone sees, so it needs a task of its own."


def cross_check(job: dict[str, Any]) -> Iterator[Problem]:
    tasks = {name: _keys(task) for name, task in _keys(job.get("tasks")).items()}
    heads: list[tuple[KeyPath, dict[str, Any]]] = [
        (("tasks", task, "heads", name), {"type": head} if isinstance(head, str) else _keys(head))
        for task in tasks
        for name, head in _keys(tasks[task].get("heads")).items()
    ]
    yield from _files(job)
    yield from _backbone(job)
    yield from _output(job)
    yield from _tasks(tasks, job)
    yield from _heads(heads)
    yield from _named_heads(job, tasks)


def _keys(section: Any) -> dict[str, Any]:
    if not isinstance(section, dict):
        return {}
    return {key: value for key, value in section.items() if value is not None}


def _is_on(value: Any) -> bool:
    return str(value).lower() in ("true", "yes", "on", "y", "t", "1")


def _files(job: dict[str, Any]) -> Iterator[Problem]:
    for at, name in [*find_keys(job, DATA_FILES + SAVED_MODELS), *plugin_files(job)]:
        # All are absolute by now, but for a teacher's hub name. Path.exists raises on a long name.
        if Path(name).is_absolute() and not os.path.exists(name):  # noqa: PTH110
            folder = Path(name).parent
            hint = "Paths in a job are relative to the job file."
            if os.path.isdir(folder):  # noqa: PTH112
                beside = sorted(entry.name for entry in folder.iterdir())
                hint = suggest(Path(name).name, beside, noun="files in that folder")
            if at[-1] == "dev" and re.fullmatch(r"[\d.,]+ ?%?", Path(name).name):
                hint = "To hold out a share of the rows, write a number with no quotes: `dev: 0.2`."
            if name.endswith(" rows in memory>"):
                hint = "This job was given rows by a program. Name a file of them."
            if "teacher" in at[4:]:
                hint += " A teacher is sought on the hub only as OWNER/NAME, with no folder OWNER."
            missing = "matches no file" if "*" in name else "does not exist"
            yield at, f"{name} {missing}. {hint}"


def _backbone(job: dict[str, Any]) -> Iterator[Problem]:
    written = job.get("backbone")
    backbone = {"pretrained": written} if isinstance(written, str) else _keys(written)
    plugin = ":" in str(backbone.get("type"))
    if job.get("start_from") and job.get("extend"):
        yield ("extend",), "cannot stand beside `start_from`. Remove one."
    if job.get("start_from") or job.get("extend"):
        for key in {"pretrained", "tokenizer", "lowercase"} & backbone.keys():
            yield ("backbone", key), "comes from the earlier model. Remove it."
    elif "pretrained" in backbone:
        if plugin:
            yield ("backbone", "pretrained"), "is for the built-in encoder. Use `tokenizer`."
        else:
            for key in {*_SIZES, "intermediate_size", "max_positions"} & backbone.keys():
                yield ("backbone", key), "is set by the pretrained model. Remove it."
    elif isinstance(written, dict):
        wanted = ("tokenizer",) if plugin else ("tokenizer", *_SIZES)
        if missing := ", ".join(f"`{key}`" for key in wanted if key not in backbone):
            start = "needs" if plugin else "needs `pretrained` or, to start from random weights,"
            yield ("backbone",), f"{start} {missing}."
        width, heads = backbone.get("hidden_size"), backbone.get("attention_heads")
        if (
            not plugin
            and isinstance(width, int)
            and isinstance(heads, int)
            and width % (heads or 1)
        ):
            yield ("backbone", "hidden_size"), f"should be a multiple of attention_heads, {heads}."


def _output(job: dict[str, Any]) -> Iterator[Problem]:
    output = job.get("output")
    for at in inputs_replaced(job, output) if isinstance(output, str) else ():
        yield at, "lies in `output`, where this run would replace it. Choose another `output`."


def _tasks(tasks: dict[str, dict[str, Any]], job: dict[str, Any]) -> Iterator[Problem]:
    trainer, has_earlier = _keys(job.get("trainer")), job.get("extend") or job.get("start_from")
    if job.get("tasks") == {} and not _keys(job.get("extend")).get("remove"):
        yield ("tasks",), "is empty. Name a task, with its `train` file and its `heads`."
    for name, task in tasks.items():
        has_names = any("labels" in _keys(head) for head in _keys(task.get("heads")).values())
        has_rows = {"train", "unlabelled", "weak"} & task.keys()
        if task and not (has_rows or has_names or has_earlier) and trainer.get("steps") != 0:
            fix = "Name the training file, or set `trainer.steps: 0` to only evaluate."
            yield ("tasks", name, "train"), f"is missing. {fix}"
        if "group_by" in task and not {"dev", "test"} & task.keys():
            yield ("tasks", name, "group_by"), "breaks down scores, so it needs `dev` or `test`."
    if tasks and all(_is_on(task.get("auxiliary")) for task in tasks.values()):
        yield ("tasks",), "are all auxiliary. At least one must not be."
    if trainer.get("temperature", 1) != 1 and any("mix_ratio" in task for task in tasks.values()):
        yield ("trainer", "temperature"), "has no effect once a task has a `mix_ratio`. Remove one."


def _heads(heads: list[tuple[KeyPath, dict[str, Any]]]) -> Iterator[Problem]:
    first: dict[Any, tuple[KeyPath, dict[str, Any]]] = {}
    for at, head in heads:
        if first.setdefault(at[-1], (at, head))[0] != at:
            other = first[at[-1]][0][1]
            yield at, f"is also a head of task {other!r}. Rename one; `share` can then tie them."
        if "." in str(at[-1]):
            yield at, "cannot have a dot in its name, which separates the parts of key paths."
        alone = sum(other[1] == at[1] for other, _ in heads) == 1
        if not alone and (head.get("type") == "mlm" or _is_on(head.get("pairwise"))):
            yield at, _OWN_TASK
    for at, head in heads:
        owner = head.get("share")
        if not isinstance(owner, str):
            continue
        if owner not in first or owner == at[-1]:
            others = [name for name in first if name != at[-1]]
            yield (*at, "share"), f"{owner!r} is no other head. {suggest(owner, others)}"
            continue
        theirs = first[owner][1]
        if "share" in theirs:
            yield (*at, "share"), f"{owner!r} itself shares {theirs['share']!r}. Name that head."
        for key in head.keys() - _OF_EACH_SHARER:
            if head[key] != theirs.get(key):
                sides = f"is {head[key]!r} in head {at[-1]!r} but {theirs.get(key, 'unset')!r}"
                yield (*at, key), f"{sides} in {owner!r}, which it shares. Make them equal."


def _named_heads(job: dict[str, Any], tasks: dict[str, dict[str, Any]]) -> Iterator[Problem]:
    known = [str(name) for task in tasks.values() for name in _keys(task.get("heads"))]
    for section, key in (("export", "heads"), ("start_from", "heads"), ("trainer", "best_metric")):
        names = _keys(job.get(section)).get(key, [])
        if section == "export" and (job.get("extend") or job.get("start_from")):
            continue  # The earlier model has heads too.
        for name in names if isinstance(names, list | dict) else [names]:
            head = str(name).partition(".")[0]
            if head not in known:
                yield (section, key), f"{head!r} is no head. {suggest(head, known, noun='heads')}"

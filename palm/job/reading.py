"""A job file or mapping, with overrides, to a `Job`."""

import os
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from palm.config.checks import cross_check
from palm.config.loading import parse_value, read_yaml
from palm.config.paths import anchor_paths
from palm.config.schema import Job
from palm.config.section import KeyPath, Problem, dotted, find_problems
from palm.errors import PalmError, suggest
from palm.job.head_keys import read_heads

JobSource = str | os.PathLike[str] | Mapping[str, Any] | Job


def read_job(source: JobSource, overrides: Sequence[str] = ()) -> Job:
    """The validated job, with absolute paths. All its mistakes are raised at once.

    Paths in a file are relative to it; those of a mapping or an override, to the working folder.
    """
    if isinstance(source, Job):
        if not overrides:
            return source
        source = source.model_dump(exclude_unset=True)
    lines: dict[KeyPath, int] = {}
    if isinstance(source, Mapping):
        name, folder, data = "The job", Path.cwd(), _plain(source)
    else:
        data, lines = read_yaml(Path(source))
        name, folder, data = str(source), Path(source).resolve().parent, _plain(data)
    if not isinstance(data, dict):
        raise PalmError(f"{name} should hold the keys `backbone`, `output` and `tasks`.")
    written = _plain(data)
    overridden = [_override(data, override) for override in overrides]

    def from_command_line(at: KeyPath) -> bool:
        return any(at[: len(key)] == key for key in overridden)

    def place(at: KeyPath) -> str:
        while at and at not in lines and not from_command_line(at):
            at = at[:-1]
        return "command line: " if from_command_line(at) else f"line {lines[at]}: " if at else ""

    anchor_paths(data, lambda at: Path.cwd() if from_command_line(at) else folder)
    across = list(cross_check(data))
    of_heads = read_heads(data)
    job, problems = find_problems(Job, data)
    problems += of_heads + across
    if job is None or problems:
        problems = [(at, text + _if_mistyped(at, written)) for at, text in problems]
        raise PalmError(_report(name, problems, place))
    return job


def _if_mistyped(at: KeyPath, written: Any) -> str:
    """An override of a task or a head that the job lacks makes a new one, with keys missing."""
    for section, name in pairwise(at):
        written = written.get(section) if isinstance(written, dict) else None
        if section in ("tasks", "heads") and isinstance(written, dict) and name not in written:
            advice = suggest(str(name), written, noun=str(section))
            return f" The override adds {name!r} to the {section}. {advice}"
    return ""


def _report(name: str, problems: list[Problem], place: Any) -> str:
    count = "a mistake" if len(problems) == 1 else f"{len(problems)} mistakes"
    listed = [f"  {place(at)}{dotted(at)}: {text}" for at, text in problems]
    return "\n".join([f"{name} has {count}:", *listed])


def _plain(data: Any) -> Any:
    """A copy with string keys and paths, in which no two keys share a value as aliases do."""
    if isinstance(data, Mapping):
        return {_key(key): _plain(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_plain(value) for value in data]
    return os.fspath(data) if isinstance(data, os.PathLike) else data


def _key(key: Any) -> str:
    return str(key).lower() if isinstance(key, bool) else str(key)


def _long_form(at: list[str | int], value: Any) -> dict[str, Any] | None:
    """The section that a lone value is short for, so that an override can add to it."""
    if at == ["export"]:
        return {}
    keys = {"backbone": "pretrained", "start_from": "model", "extend": "model", "teacher": "model"}
    typed = at[-1] in ("optimizer", "average", "reader") or at[-2:-1] in (["heads"], ["callbacks"])
    key = "type" if typed else keys.get(str(at[-1]))
    return {key: value} if key else None


def _keys(path: str, job: dict[str, Any]) -> list[str]:
    """A task's name may have dots of its own."""
    tasks = job.get("tasks")
    for name in sorted(tasks, key=len, reverse=True) if isinstance(tasks, dict) else ():
        if path.startswith(f"tasks.{name}."):
            return ["tasks", name, *path.removeprefix(f"tasks.{name}.").split(".")]
    return path.split(".")


def _override(job: dict[str, Any], override: str) -> KeyPath:
    path, equals, text = override.partition("=")
    if not equals or not path:
        raise PalmError(f"{override!r} is no override. Write KEY=VALUE, as in trainer.epochs=1.")
    at: list[str | int] = []
    parent: Any = None
    node: Any = job
    for key in _keys(path, job):
        if node is None:
            node = parent[at[-1]] = {}
        elif (
            at and not isinstance(node, dict | list) and (long := _long_form(at, node)) is not None
        ):
            node = parent[at[-1]] = long
        if isinstance(node, list) and key.isdecimal() and int(key) < len(node):
            at.append(int(key))
            parent, node = node, node[int(key)]
        elif isinstance(node, dict):
            at.append(key)
            parent, node = node, node.get(key)
        else:
            raise PalmError(f"{override!r} cannot be set: {dotted(tuple(at))} has no key {key!r}.")
    parent[at[-1]] = _plain(parse_value(text))
    if at in (["trainer", "steps"], ["trainer", "epochs"]) and parent[at[-1]] is not None:
        parent.pop("epochs" if at[-1] == "steps" else "steps", None)
    return tuple(at)

"""Writes reference.md from the code: `python docs/reference.py`.

Names, types and defaults come from the job's models, the commands and the signatures. What a job
key means stands in reference.yaml, which must have every key and no other.
"""

import inspect
import types
import typing
from collections import abc
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import typer
import yaml
from pydantic import BaseModel

import palm
from palm.cli import app
from palm.config import schema, settings
from palm.heads import HEADS
from palm.job.head_keys import head_class, head_section
from palm.plugins import find_class, parameters_of
from palm.sklearn import TextClassifier
from palm.targets import TARGETS
from palm.testing import check_head

PAGE = Path(__file__).with_suffix(".md")
WORDS = yaml.safe_load(PAGE.with_suffix(".yaml").read_text("utf-8"))

SECTIONS: dict[str, list[type[BaseModel]]] = {
    "The job": [schema.Job],
    "backbone": [schema.TransformerSpec],
    "A task": [schema.TaskSpec],
    "reader": [schema.TextReaderSpec],
    "A head": [head_section(kind) for kind in HEADS],
    "teacher": [schema.TeacherSpec],
    "trainer": [settings.Settings],
    "optimizer": [settings.AdamSpec, settings.SGDSpec, settings.AdagradSpec],
    "average": [settings.EMASpec, settings.WindowSpec],
    "A group": [settings.GroupSpec],
    "extend": [schema.ExtendSpec],
    "start_from": [schema.StartSpec],
    "export": [schema.ExportSpec],
}
TYPES = {str: "text", int: "integer", float: "number", bool: "boolean"}
CONTAINERS = {list: "list", abc.Sequence: "list", dict: "mapping", abc.Mapping: "mapping"}


def table(columns: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    head = list(columns)
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join(f"| {' | '.join(line)} |".replace("  ", " ") for line in lines)


def kinds(annotation: Any) -> list[str]:
    """What YAML a type takes. A section, or a type that a validator decides, gives nothing."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return kinds(arguments[0])
    if origin is Literal:
        return [f"`{choice}`" for choice in arguments]
    if origin in (typing.Union, types.UnionType):
        return [kind for argument in arguments for kind in kinds(argument)]
    name = TYPES.get(annotation) or CONTAINERS.get(origin)
    return [name] if name else []


def written(default: Any) -> str:
    """A default as YAML, or nothing where it is unset or empty."""
    if isinstance(default, bool):
        return f"`{str(default).lower()}`"
    return f"`{default}`" if isinstance(default, str | int | float) else ""


def defaults_of(section: type[BaseModel]) -> dict[str, Any]:
    """A head's defaults are in its constructor and its target's."""
    found = {key: field.default for key, field in section.model_fields.items()}
    if section.__name__ in HEADS:
        head = head_class(section.__name__)
        for part in (find_class(head.target_type, TARGETS, palm.Target), head):
            found |= {key: one.default for key, one in parameters_of(part).items() if key in found}
    return found


def key_rows(sections: list[type[BaseModel]], meanings: Mapping[str, str]) -> Iterator[list[str]]:
    keys = {key for section in sections for key in section.model_fields}
    if odd := keys ^ meanings.keys():
        raise ValueError(f"reference.yaml and {sections[0].__name__} differ in {sorted(odd)}")
    for key, meaning in meanings.items():
        having = [section for section in sections if key in section.model_fields]
        takes = [kind for one in having for kind in kinds(one.model_fields[key].annotation)]
        defaults = [written(defaults_of(section)[key]) for section in having]
        if having[0].__name__ in HEADS and len(having) < len(HEADS):
            meaning = f"{', '.join(f'`{one.__name__}`' for one in having)}: {meaning}"
        default = defaults[0] if len(set(defaults)) == 1 else ""
        if having[0].model_fields[key].is_required():
            default = "Required"
        yield [f"`{key}`", ", ".join(dict.fromkeys(takes)), default, meaning]


def job_keys() -> Iterator[str]:
    for title, sections in SECTIONS.items():
        yield f"### {title}"
        rows = key_rows(sections, WORDS["keys"][title])
        yield table(["Key", "Takes", "Default", "Meaning"], rows)


def option_row(option: Any) -> tuple[str, str]:
    value = None if option.is_flag else option.metavar or option.name.upper()
    name = " ".join(filter(None, [", ".join(option.opts), value]))
    default = option.default is not None and not isinstance(option.default, bool)
    return f"`{name}`", option.help + (f" Default: {option.default}." if default else "")


def commands() -> Iterator[str]:
    """An option that several commands have alike is described once."""
    found = typer.main.get_command(app).commands
    options = {
        name: [option_row(one) for one in command.params if one.opts[0].startswith("-")]
        for name, command in found.items()
    }
    every = [row for rows in options.values() for row in rows]
    common = [row for row in dict.fromkeys(every) if every.count(row) > 2]
    yield table(["Common option", "Meaning"], common)
    for name, command in found.items():
        arguments = [one for one in command.params if not one.opts[0].startswith("-")]
        usage = " ".join(["palm", name, *(one.metavar or one.name.upper() for one in arguments)])
        yield f"### palm {name}"
        yield f"`{usage}`: {' '.join(command.help.split())}"
        if own := [row for row in options[name] if row not in common]:
            yield table(["Option", "Meaning"], own)
        if shared := [row[0].strip("`").split()[0] for row in options[name] if row in common]:
            yield f"Common options: `{'`, `'.join(shared)}`."


def call_row(name: str, function: Any) -> tuple[str, str]:
    bare = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    summary = WORDS["calls"].get(name) or inspect.getdoc(function).splitlines()[0].rstrip(".")
    return f"`{name}{inspect.Signature(bare)}`", summary


def python() -> Iterator[str]:
    public = {name: getattr(palm, name) for name in palm.__all__}
    functions = {name: one for name, one in public.items() if inspect.isfunction(one)}
    grouped = [name for group in WORDS["names"] for name in group.split()]
    if odd := public.keys() ^ {*grouped, *functions}:
        raise ValueError(f"reference.yaml and palm's public names differ in {sorted(odd)}")
    calls = functions | {"testing.check_head": check_head, "sklearn.TextClassifier": TextClassifier}
    for owner, methods in WORDS["methods"].items():
        calls |= {f"{owner}.{method}": getattr(public[owner], method) for method in methods}
    yield table(["Call", "Does"], (call_row(name, one) for name, one in calls.items()))
    rows = [(f"`{'`, `'.join(group.split())}`", what) for group, what in WORDS["names"].items()]
    yield table(["Name", "Is"], rows)


def page() -> str:
    parts = {"job_keys": job_keys(), "commands": commands(), "python": python()}
    return WORDS["page"].format(**{name: "\n\n".join(part) for name, part in parts.items()})


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")

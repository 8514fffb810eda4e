"""What a program can name: Python's names and arguments, job keys, flags and routes.

`python -m tests.stored.surface` prints today's, to be kept beside a release's other files.
"""

import inspect
import json
from pathlib import Path

import typer

import palm
from palm.cli import app
from palm.plugins import keywords_of
from palm.testing import check_head


def arguments(function):
    """Those that can be given by position, in order, and those that can be given by name."""
    parameters = inspect.signature(function).parameters.values()
    return {
        "by_position": [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD],
        "by_name": [p.name for p in parameters if p.kind is p.KEYWORD_ONLY],
        "required": [
            p.name for p in parameters if p.default is p.empty and "VAR" not in p.kind.name
        ],
    }


def python_names():
    found = {"testing.check_head": arguments(check_head)}
    for name in palm.__all__:
        value = getattr(palm, name)
        found[name] = arguments(value) if inspect.isfunction(value) else {}
        if inspect.isclass(value) and value.__module__.startswith("palm."):
            ours = [cls for cls in value.__mro__ if cls.__module__.startswith("palm.")]
            for member in sorted({key for cls in ours for key in vars(cls)}):
                if member == "__init__" or not member.startswith("_"):
                    held = getattr(value, member)
                    is_method = inspect.isfunction(held) or inspect.ismethod(held)
                    found[f"{name}.{member}"] = arguments(held) if is_method else {}
            if f"{name}.__init__" in found:
                given = found[f"{name}.__init__"]
                given["by_name"] = [k for k in keywords_of(value) if k not in given["by_position"]]
    return found


def flags():
    commands = typer.main.get_command(app).commands
    return {name: [o for p in command.params for o in p.opts] for name, command in commands.items()}


def routes():
    from palm.serving.app import make_app
    from palm.serving.limits import Limits

    model = palm.load(Path(__file__).parent / "v1" / "model")
    paths = make_app(model, Limits()).openapi()["paths"]
    return {path: list(methods) for path, methods in paths.items()}


def job_keys():
    from palm.config import schema, settings
    from palm.heads import HEADS
    from palm.job.head_keys import head_section

    sections = {
        "job": schema.Job,
        "backbone": schema.TransformerSpec,
        "task": schema.TaskSpec,
        "reader": schema.TextReaderSpec,
        "teacher": schema.TeacherSpec,
        "start_from": schema.StartSpec,
        "export": schema.ExportSpec,
        "trainer": settings.Settings,
        "group": settings.GroupSpec,
        "ema": settings.EMASpec,
        "window": settings.WindowSpec,
        **settings._OPTIMIZERS,
        **{kind: head_section(kind) for kind in HEADS},
    }
    return {name: list(section.model_fields) for name, section in sections.items()}


def surface():
    return {"python": python_names(), "keys": job_keys(), "flags": flags(), "routes": routes()}


if __name__ == "__main__":
    parts = [
        f'"{part}": {{\n'
        + ",\n".join(f'  "{name}": {json.dumps(value)}' for name, value in entries.items())
        + "\n}"
        for part, entries in surface().items()
    ]
    print("{\n" + ",\n".join(parts) + "\n}")

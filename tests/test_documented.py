"""A program that follows a release's user docs keeps working: `documented.yaml` is the list."""

import inspect
from pathlib import Path
from pkgutil import resolve_name

import pytest
import typer
import yaml

import palm
from palm.cli import app

HERE = Path(__file__).parent
DOCUMENTED = yaml.safe_load((HERE / "documented.yaml").read_text("utf-8"))


@pytest.mark.parametrize(("name", "shown"), DOCUMENTED["calls"].items())
def test_a_documented_call_fits(name, shown):
    called = resolve_name(f"palm.{name}")
    called = called.__init__ if inspect.isclass(called) else called
    parameters = [p for p in inspect.signature(called).parameters.values() if p.name != "self"]
    by_position, _, by_name = (part.replace(",", "").split() for part in shown.partition("*"))
    assert [p.name for p in parameters[: len(by_position)]] == by_position
    assert set(by_name) <= {p.name for p in parameters}
    required = {p.name for p in parameters if p.default is p.empty and "VAR" not in p.kind.name}
    assert required <= set(by_position)


@pytest.mark.parametrize(("owner", "names"), DOCUMENTED["names"].items())
def test_a_documented_name_exists(owner, names):
    assert [name for name in names if not hasattr(resolve_name(owner), name)] == []


@pytest.mark.parametrize("part", ["keys", "flags", "routes"])
def test_documented_keys_flags_and_routes_exist(part):
    now = {"keys": job_keys, "flags": flags, "routes": routes}[part]()
    for name, members in DOCUMENTED[part].items():
        assert set(members) <= set(now[name]), name


def flags():
    commands = typer.main.get_command(app).commands
    return {name: [o for p in command.params for o in p.opts] for name, command in commands.items()}


def routes():
    from palm.serving.app import make_app
    from palm.serving.options import Limits

    model = palm.load(HERE / "stored" / "v1" / "model")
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

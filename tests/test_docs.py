"""The README's examples run, and the docs say what is so."""

import re
import shlex
from importlib import metadata
from pathlib import Path

import pytest
import yaml

import palm
from palm.cli import app
from palm.config.schema import Job, TaskSpec
from palm.config.settings import Settings
from palm.job.init.example import write_example
from palm.job.reading import read_job
from tests import tiny

ROOT = Path(__file__).parent.parent
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


@pytest.fixture
def folder(tmp_path, monkeypatch, trained):
    """A working folder in which the README's encoder is a tiny one."""
    monkeypatch.chdir(tmp_path)
    for place in (tmp_path / ENCODER, tmp_path / "demo" / ENCODER):
        place.parent.mkdir(parents=True)
        place.symlink_to(trained / "model")
    return tmp_path


def test_the_readmes_commands(folder):
    # Those from a file to a server are run from a wheel, in test_wheel.py.
    lines = "".join(block for block in blocks("README.md", "sh") if "demo" in block).splitlines()
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("palm ")]
    assert len(commands) == 5
    for command in commands:
        outcome = tiny.cli(*command)
        assert outcome.status == 0, outcome.stderr
    assert palm.load("demo/run").predict(["hello"])[0].keys() == {"intent", "slots", "sentiment"}


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_palm_is_installed_from_a_clone_with_extras_that_it_has(page):
    text = page.read_text("utf-8")
    assert not re.search(r"pip install .?palm-nlp", text)
    extras = re.findall(r"^(\w+) = \[", (ROOT / "pyproject.toml").read_text("utf-8"), re.MULTILINE)
    for named in re.findall(r"pip install '\.\[(.*?)\]'", text):
        assert set(named.split(",")) <= set(extras)


def test_the_readmes_python(folder, capsys):
    write_example(folder / "demo")
    exec(blocks("README.md", "python")[0], {})
    scores, answers = capsys.readouterr().out.splitlines()
    assert "accuracy" in scores
    assert "sentiment" in answers


@pytest.mark.parametrize("page", ["README.md", "docs/jobs.md"])
def test_the_jobs_shown(folder, page):
    job = write_example(folder / "demo")
    job.write_text(blocks(page, "yaml")[0])
    assert palm.train(job, "trainer.steps=2")["dev"].keys() == {"intent", "slots"}


def test_the_optimizer_and_callback_shown(tmp_path):
    exec("".join(blocks("docs/training.md", "python")), made := {})
    settings = {"optimizer": made["Signum"](), "callbacks": [made["QuietEmbeddings"]()]}
    trainer = palm.Trainer(tiny.backbone(), tiny.task(tmp_path), steps=20, **settings)
    losses = [update.loss for update in trainer.updates()]
    assert losses[-1] < losses[0]


# The study's files are made by its benchmark.
CONFIGS = [path for path in sorted(ROOT.glob("configs/*.yaml")) if "study" not in path.stem]


@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: path.stem)
def test_every_config_is_valid(config, request):
    overrides = [
        f"tasks.{name}.{split}={request.getfixturevalue('public_data')}/{file[len('../data/') :]}"
        for name, task in yaml.safe_load(config.read_text("utf-8"))["tasks"].items()
        for split, file in task.items()
        if str(file).startswith("../data/")
    ]
    assert read_job(config, overrides).heads()


def test_every_command_and_extra_is_documented():
    commands, readme = (
        (ROOT / name).read_text("utf-8") for name in ("docs/commands.md", "README.md")
    )
    names = [command.callback.__name__ for command in app.registered_commands]
    assert [name for name in names if f"| `palm {name} " not in commands] == []
    extras = set(metadata.metadata("palm-nlp").get_all("Provides-Extra")) - {"dev", "parity"}
    assert [extra for extra in extras if f"`{extra}`" not in readme] == []


def test_every_public_name_and_job_key_is_documented():
    names, jobs, training = (
        (ROOT / f"docs/{page}.md").read_text("utf-8") for page in ("python", "jobs", "training")
    )
    assert [n for n in palm.__all__ if not (getattr(palm, n) and f"`{n}" in names)] == []
    assert [
        key for key in [*Job.model_fields, *TaskSpec.model_fields] if f"`{key}`" not in jobs
    ] == []
    assert [key for key in Settings.model_fields if f"`{key}`" not in training] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]

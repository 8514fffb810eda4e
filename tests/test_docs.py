"""The manual's examples run, its links lead somewhere, and its reference is the code's."""

import csv
import json
import re
import runpy
import shlex
import shutil
from importlib import metadata
from pathlib import Path

import pytest
import yaml

import palm
from palm.job.init.example import write_example
from palm.job.reading import read_job
from tests import tiny

ROOT = Path(__file__).parent.parent
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


@pytest.fixture
def folder(tmp_path, monkeypatch, trained):
    """A working folder in which the manual's encoder is a tiny one."""
    monkeypatch.chdir(tmp_path)
    for name in (".", "demo", "joint"):
        (tmp_path / name / ENCODER).parent.mkdir(parents=True)
        (tmp_path / name / ENCODER).symlink_to(trained / "model")
    return tmp_path


def run_commands(lines):
    """Run those that are palm's, and give what each printed. test_wheel.py starts a server."""
    printed = {}
    for program, *arguments in (shlex.split(line, comments=True) for line in lines):
        if program == "palm" and arguments[0] != "serve":
            outcome = tiny.cli(*arguments)
            assert outcome.status == 0, outcome.stderr
            printed[arguments[0]] = outcome.stdout
    return printed


def texts_of(file):
    with Path(file).open(encoding="utf-8-sig", newline="") as lines:
        return [row["text"] for row in csv.DictReader(lines)]


def test_the_tutorial(folder):
    shutil.copytree(ROOT / "examples/tickets", folder, dirs_exist_ok=True)
    session = "".join(blocks("docs/tutorial.md", "console"))
    printed = run_commands(re.findall(r"^\$ (.*)", session, re.MULTILINE))
    assert printed.keys() == {"init", "pick", "train", "evaluate", "export", "predict", "diff"}
    shown = [yaml.safe_load(job) for job in blocks("docs/tutorial.md", "yaml")]
    assert shown == [yaml.safe_load(Path(job).read_text()) for job in ("job.yaml", "v2.yaml")]
    for picked, filled_in in (("picked.csv", "labelled.csv"), ("unsure.csv", "more.csv")):
        assert len(texts_of(picked)) == len(texts_of(filled_in))
    assert not {*texts_of("test.csv")} & {*texts_of("tickets.csv")}
    (answer,) = palm.load("bundle").predict(["hello"], top_k=9)
    labels = {one["label"] for one in answer["tickets"]["top"]}
    assert labels == {"account", "billing", "delivery", "engineering", "returns"}


def test_the_readmes_joint_example(folder):
    (block,) = [block for block in blocks("README.md", "sh") if "--example" in block]
    answer = json.loads(run_commands(block.splitlines())["predict"])
    assert answer.keys() == {"intent", "slots", "sentiment"}


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_palm_is_installed_from_a_clone_with_extras_that_it_has(page):
    text = page.read_text("utf-8")
    assert not re.search(r"pip install .?palm-nlp", text)
    extras = re.findall(r"^(\w+) = \[", (ROOT / "pyproject.toml").read_text("utf-8"), re.MULTILINE)
    for named in re.findall(r"pip install '\.\[(.*?)\]'", text):
        assert set(named.split(",")) <= set(extras)


def test_the_python_shown(folder, capsys):
    write_example(folder / "demo")
    exec(blocks("docs/training.md", "python")[0], {})
    scores, answers = capsys.readouterr().out.splitlines()
    assert "accuracy" in scores
    assert "sentiment" in answers


def test_the_job_shown(folder):
    job = write_example(folder / "demo")
    job.write_text(blocks("docs/training.md", "yaml")[0])
    assert palm.train(job, "trainer.steps=2")["dev"].keys() == {"intent", "slots"}


def test_the_optimizer_and_callback_shown(tmp_path):
    shown = [code for code in blocks("docs/plugins.md", "python") if not code.startswith("#")]
    exec("".join(shown), made := {})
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


def test_every_extra_is_documented():
    readme = (ROOT / "README.md").read_text("utf-8")
    extras = set(metadata.metadata("palm-nlp").get_all("Provides-Extra")) - {"dev", "parity"}
    assert [extra for extra in extras if f"`{extra}`" not in readme] == []


@pytest.fixture(scope="module")
def reference():
    return runpy.run_path(ROOT / "docs/reference.py")


def test_the_reference_is_current(reference):
    written = reference["PAGE"].read_text("utf-8")
    assert written == reference["page"](), "Run `python docs/reference.py`."


def test_a_job_key_with_no_meaning_stops_the_reference(reference):
    with pytest.raises(ValueError, match="int8"):
        list(reference["key_rows"](reference["SECTIONS"]["export"], {"format": "", "heads": ""}))


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!http)(.*?)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def prose(page):
    return re.sub("```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]

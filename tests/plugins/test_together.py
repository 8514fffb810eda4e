"""configs/plugins.yaml, trained from a copy of the project that is then deleted."""

import ast
import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

import palm
from tests import tiny
from tests.export.bundles import close_to
from tests.plugins.examples import ROOT

FOLDERS = ("heads", "backbones", "readers")
SAMPLE = ROOT / "configs/samples/plugins"
TEXTS = ["On Friday the soup in Cape Town was superb.", "awful", "The bed was poor."]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    project = tmp_path_factory.mktemp("project")
    for folder in (*FOLDERS, "configs"):
        shutil.copytree(ROOT / folder, project / folder)
    results = palm.train(project / "configs/plugins.yaml")
    answers = palm.load(project / "runs/plugins", allow_plugins=True).predict(TEXTS)
    model = shutil.move(project / "runs/plugins/model", tmp_path_factory.mktemp("elsewhere"))
    shutil.rmtree(project)
    return SimpleNamespace(results=results, answers=answers, model=model)


def test_plugins_and_built_in_heads_learn_together(run):
    dev = run.results["dev"]
    assert min(dev["stars"]["accuracy"], dev["topic"]["accuracy"], dev["entities"]["f1"]) > 0.8
    predictor = palm.load(run.model, allow_plugins=True)
    assert predictor.evaluate(SAMPLE / "diaries.dev") == close_to({"entities": dev["entities"]})
    assert predictor.evaluate(SAMPLE / "reviews.dev.tsv")["stars"] == close_to(dev["stars"])


def test_the_model_opens_only_if_plugins_are_allowed(run):
    with pytest.raises(palm.PalmError, match="Brat.*allow_plugins=True"):
        palm.load(run.model)
    refused = tiny.cli("predict", run.model, "--text", TEXTS[0])
    assert (refused.status, refused.stdout) == (2, "")
    assert "--allow-plugins" in refused.stderr


def test_another_process_needs_none_of_the_original_files(run, tmp_path):
    command = ["-m", "palm", "predict", run.model, "--allow-plugins", "--text", TEXTS[0]]
    output = subprocess.check_output([sys.executable, *command], cwd=tmp_path)
    assert [json.loads(output)] == close_to(run.answers[:1])


@pytest.mark.parametrize("format", ["paddle", "onnx"])
def test_a_bundle_keeps_only_the_readers_code(run, tmp_path, format):
    palm.export_model(run.model, tmp_path / "bundle", format=format, allow_plugins=True)
    assert [file.name for file in tmp_path.rglob("*.py")] == ["brat.py"]
    with pytest.raises(palm.PalmError, match="--allow-plugins"):
        palm.load(tmp_path / "bundle")
    bundle = palm.load(tmp_path / "bundle", allow_plugins=True)
    assert bundle.predict(TEXTS) == close_to(run.answers)
    scores = bundle.evaluate(SAMPLE / "diaries.dev")["entities"]
    assert scores == close_to(run.results["dev"]["entities"])


@pytest.mark.parametrize("folder", FOLDERS)
def test_the_examples_use_public_names_only(folder):
    (file,) = (ROOT / folder).glob("*.py")
    nodes = list(ast.walk(ast.parse(file.read_text("utf-8"))))
    modules = [alias.name for n in nodes if isinstance(n, ast.Import) for alias in n.names]
    sources = [n.module for n in nodes if isinstance(n, ast.ImportFrom)]
    assert [name for name in modules + sources if name.startswith("palm")] == ["palm"]
    used = {
        n.attr for n in nodes if isinstance(n, ast.Attribute) and ast.unparse(n.value) == "palm"
    }
    assert set() < used <= set(palm.__all__)

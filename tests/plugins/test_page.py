"""The code of docs/plugins.md does what the page says."""

import json
import runpy

import pytest

import palm
from palm.inference.manifest import Manifest
from palm.model.storage import load_model
from palm.plugins import find_class
from palm.testing import check_head
from tests import tiny
from tests.test_docs import blocks


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tiny.write_files(tmp_path_factory.mktemp("page"))
    for code in blocks("docs/plugins.md", "python"):
        if code.startswith("# "):
            (folder / code.splitlines()[0].removeprefix("# ")).write_text(code)
    lines = [f"__label__{row['stars']} {row['text']}\n" for row in tiny.rows(40)]
    (folder / "reviews.txt").write_text("".join(lines))
    (folder / "job.yaml").write_text(blocks("docs/plugins.md", "yaml")[0])
    palm.train(folder / "job.yaml")
    return folder


def test_the_heads_pass_their_checks(project, monkeypatch):
    monkeypatch.syspath_prepend(project)
    runpy.run_path(project / "test_peak.py")["test_peak"]()
    check_head(find_class("centred.py:Centred", {}, palm.Head, project))


def test_the_job_learns_and_logs_each_loss(project):
    dev = json.loads((project / "run/results.json").read_text())["dev"]
    assert min(dev["stars"]["accuracy"], dev["grade"]["within_one"]) > 0.9
    lines = map(json.loads, (project / "run/metrics.jsonl").read_text().splitlines())
    update = next(line for line in lines if "loss" in line)
    losses = update["losses"]
    total = losses["stars"] + losses["grade.fit"] + 0.01 * losses["grade.size"]
    assert update["loss"] == pytest.approx(total)
    assert list(update["values"]) == ["grade.largest"]


def test_options_buffers_and_extra_state_are_saved(project):
    manifest = Manifest.open(project / "run", allow_plugins=True)
    head = load_model(manifest)[0].heads["grade"]
    assert (head.momentum, head.batches) == (0.99, manifest.data["step"])
    assert head.mean.numpy().any()


def test_a_bundle_keeps_the_target_and_the_reader(project, tmp_path):
    palm.export_model(project / "run", tmp_path / "out", format="onnx", allow_plugins=True)
    assert sorted(file.name for file in tmp_path.rglob("*.py")) == ["fasttext.py", "grades.py"]
    (answer,) = palm.load(tmp_path / "out", allow_plugins=True).predict(["fly in rome good"])
    assert answer["grade"]["expected"] == pytest.approx(5, abs=1)


def test_the_plug_in_that_reads_word_positions(project):
    # "romes" takes two tokens, and most rows take several windows.
    texts = [f"romes {row['text']} romes" for row in tiny.rows(40)]
    rows = [{"text": t, "label": [float(w in tiny.MOODS) for w in t.split()]} for t in texts]
    head = {"type": f"{project}/stress.py:Stress"}
    job = tiny.job(project, steps=60, learning_rate=1e-2) | {"output": str(project / "stress")}
    job["backbone"] |= {"layers": 1, "dropout": 0.0}
    job["tasks"] = {"words": {"train": rows, "reader": {"max_length": 8}, "heads": {"it": head}}}
    palm.train(job)
    model = palm.load(project / "stress", allow_plugins=True)
    assert model.evaluate(rows)["it"]["mae"] < 0.1
    text = "romes good i want to fly in romes now bad trip"
    answer = model.predict([text])[0]["it"]
    scored = zip(answer["offsets"], answer["values"], strict=True)
    assert [text[start:end] for (start, end), value in scored if value > 0.5] == ["good", "bad"]

import json
import shutil

import numpy as np
import pytest

import palm
from palm import errors
from palm.export.bundle import check_exportable, export_model, refresh_bundle
from palm.export.contents import Contents
from palm.export.verification import check_runs, verify
from palm.inference.manifest import Manifest
from palm.model.storage import load_model
from palm.training.run.folder import RunFolder
from tests import tiny
from tests.export.bundles import altered, close_to, manifest_of


def test_int8_reports_each_heads_change_on_the_runs_dev_files(trained, tmp_path, capfd):
    outcome = tiny.cli("export", trained, tmp_path / "out", "--int8", "--json")
    assert capfd.readouterr() == ("", "")
    assert outcome.status == 0, outcome.stderr
    report = json.loads(outcome.stdout)
    assert (report["format"], report["heads"]) == ("onnx", ["intent", "slots", "mood"])
    reported = json.loads((trained / "results.json").read_text())["dev"]
    measured = palm.load(tmp_path / "out").evaluate(trained.parent / "dev.jsonl")
    for head, metrics in reported.items():
        for metric, score in metrics.items():
            new = measured[head][metric]
            wanted = {"model": score, "bundle": new, "change": new - score}
            assert report["scores"][head][metric] == pytest.approx(wanted, abs=1e-6)
            assert new > score - 0.05
    assert b"MatMulIntegerToFloat" in (tmp_path / "out/model.onnx").read_bytes()


def test_int8_is_not_scored_on_rows_that_may_have_been_trained_on(tmp_path, caplog):
    job = tiny.job(tmp_path, steps=0)
    job["tasks"]["travel"]["dev"] = 0.3
    palm.train(job)
    tiny.write_rows(tmp_path / "train.jsonl", tiny.rows(70))
    report = export_model(tmp_path / "run", tmp_path / "out", format="onnx", int8=True)
    assert list(report["scores"]) == ["mood"]
    assert "train.jsonl has changed" in caplog.text


def test_a_fault_in_the_dev_file_is_said_once(trained, tmp_path, caplog):
    rows = [row | {"intent": "unheard of"} for row in tiny.rows(3, seed=11)]
    tiny.write_rows(dev := tmp_path / "dev.jsonl", rows)
    export_model(trained, tmp_path / "out", format="onnx", int8=True, dev={"travel": dev})
    assert caplog.text.count("unheard of") == 1


def test_a_runs_bundle_follows_its_model_or_is_set_aside(tmp_path):
    job, run = tiny.job(tmp_path, steps=1), RunFolder(tmp_path / "run")
    palm.train(job | {"export": {"int8": True, "heads": ["mood"]}})
    written = (run.bundle / "palm.json").stat().st_mtime_ns
    refresh_bundle(run)
    assert (run.bundle / "palm.json").stat().st_mtime_ns == written

    palm.train(job, "trainer.seed=1", overwrite=True)
    assert manifest_of(run.bundle)["graph"]["int8"]
    ours, theirs = (palm.load(one).predict(["good"], "reviews") for one in (run.bundle, run.model))
    assert (list(manifest_of(run.bundle)["tasks"]), ours) == (["reviews"], close_to(theirs, 0.02))

    del job["tasks"]["reviews"]
    palm.train(job, overwrite=True)
    assert not run.bundle.exists()
    assert palm.load(run.path / "bundle.outdated-1").predict(["good"]) == ours


def test_an_unfinished_runs_model_is_used_only_by_its_own_name(trained, tmp_path):
    run = tmp_path / "run"
    altered(trained / "model", run / "model", lambda manifest: manifest.update(unfinished=True))
    for command in (["export", run, tmp_path / "out"], ["predict", run, "--text", "fly"]):
        assert f"--resume`, or name {run / 'model'}" in tiny.cli(*command).stderr
    export_model(run / "model", tmp_path / "out", format="onnx")
    assert "unfinished" not in manifest_of(tmp_path / "out")


def test_an_export_replaces_all_of_an_earlier_bundle(trained, onnx_bundle, tmp_path, capfd):
    out = shutil.copytree(onnx_bundle, tmp_path / "out")
    test = trained.parent / "test.jsonl"
    outcome = tiny.cli("export", trained, out, "--heads", "mood,slots", "--dev", f"travel={test}")
    assert outcome.status == 0
    assert capfd.readouterr() == ("", "")
    assert "slots" in outcome.stdout
    assert "unknown for: mood" in outcome.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert not (out / "model.onnx").exists()
    scores = json.loads(tiny.cli("evaluate", out, test, "--json").stdout)
    assert scores.keys() == {"slots", "mood"}
    results = json.loads((trained / "results.json").read_text())
    assert scores["slots"] == pytest.approx(results["test"]["slots"], abs=1e-6)


def test_a_head_reads_its_input_as_in_training_though_the_tagger_is_left_out(every_head, tmp_path):
    export_model(every_head, tmp_path / "out", heads=["intent", "mood"])
    # Only as a word does an invisible character get a token.
    rows = [{"tokens": ["fly", "\u200b", "rome"]}, "oslo in " * 150]
    model, bundle = palm.load(every_head), palm.load(tmp_path / "out")
    wanted = [{"intent": answer["intent"]} for answer in model.predict(rows, "words")]
    assert bundle.predict(rows, "words") == close_to(wanted)
    assert bundle.predict(["eat"])[0].keys() == {"intent", "mood"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--heads", "intnet"], "Did you mean 'intent'"),
        (["--heads", ""], "no head to export"),
        (["--format", "onyx"], "Did you mean 'onnx'"),
        (["--format", "paddle", "--int8"], "int8 needs the ONNX format"),
        (["--dev", "nowhere.tsv"], "nowhere.tsv does not exist"),
        (["--dev", "travle=dev.tsv"], "Did you mean 'travel'"),
        (["--dev", "a.tsv", "--dev", "b.tsv"], "one dev file for each task"),
    ],
)
def test_mistakes_are_refused_and_nothing_is_written(trained, tmp_path, arguments, message):
    outcome = tiny.cli("export", trained, tmp_path / "out", *arguments)
    assert outcome.status == 2
    assert message in outcome.stderr
    assert not list(tmp_path.iterdir())


def test_only_a_bundle_is_ever_replaced(trained, onnx_bundle, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    other_model = shutil.copytree(trained / "model", tmp_path / "model")
    before = sorted(tmp_path.rglob("*"))
    for out in (tmp_path, tmp_path / "notes.txt", other_model):
        with pytest.raises(palm.PalmError, match="is not a bundle, so it is left alone"):
            export_model(trained, out)
    for out in (other_model / "inside", tmp_path):
        with pytest.raises(palm.PalmError, match="overlaps the model"):
            export_model(other_model, out)
    with pytest.raises(palm.PalmError, match="is a bundle already"):
        export_model(onnx_bundle, tmp_path / "new")
    assert sorted(tmp_path.rglob("*")) == before


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda module: None)
    check_exportable("paddle", False)
    with pytest.raises(palm.PalmError, match=r"pip install onnx onnxruntime"):
        check_exportable("onnx", False)


def off_by(amount):
    return lambda inputs, array: array + np.float32(amount)


@pytest.mark.parametrize(
    ("key", "fault", "message"),
    [
        ("values", off_by(3e-5), None),
        ("values", off_by(1e-3), "'values' of head 'stars' is off by"),
        ("values", off_by("nan"), "off by nan"),
        ("values", lambda inputs, array: array[:1], "has the shape"),
        ("values", lambda inputs, array: array.reshape(1), "fails on a batch of 3"),
        ("values", lambda inputs, array: array + (inputs["attention_mask"] == 0).any(1), "off by"),
        ("values", lambda inputs, array: array + (inputs["input_ids"].shape[1] > 100), "off by"),
        ("top_ids", lambda inputs, array: array[..., ::-1], "'top_ids' of head 'fill' differs"),
    ],
)
def test_verification_finds_a_faulty_graph(every_head, key, fault, message):
    model, codecs = load_model(Manifest.open(every_head))
    contents = Contents(model, {task: codecs[task] for task in ("text", "masks")})

    def faulty(inputs, heads):
        outputs = model.predict(inputs, heads)
        for arrays in [arrays for arrays in outputs.values() if key in arrays]:
            arrays[key] = fault(inputs, arrays[key])
        return outputs

    if message is None:
        assert 1e-6 < verify(contents, faulty) < 4e-5
        return
    with pytest.raises(palm.PalmError, match=message):
        verify(contents, faulty)
    if "nan" in message:
        with pytest.raises(palm.PalmError, match="is not finite"):
            check_runs(contents, faulty)


def test_the_manifest_names_the_graphs_inputs_and_outputs(onnx_bundle):
    manifest = manifest_of(onnx_bundle)
    assert (manifest["format_version"], manifest["kind"]) == (3, "bundle")
    graph = manifest["graph"]
    assert list(graph["inputs"]) == ["input_ids", "attention_mask", "token_type_ids"]
    assert graph["outputs"]["intent_too"] == {"logits": "intent.logits"}
    assert graph["switches"] == {"fill": "run.fill"}

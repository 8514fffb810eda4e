"""The extract and parse heads, wherever a head is used."""

import csv
import json
import subprocess
import sys

import numpy as np
import pytest

import palm
from palm.testing import check_head
from tests import structures, tiny
from tests.export.bundles import close_to
from tests.training.durable import After, Crash

TEXT = "i want to fly in new york good"
TEXTS = [TEXT, "", "rome", "eat in oslo bad " * 60]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("structures")
    palm.train(structures.job(folder))
    return folder / "run"


def weights_of(job, *overrides, **options):
    from safetensors.numpy import load_file

    palm.train(job, "trainer.keep_model=last", *overrides, **options)
    return load_file(f"{job['output']}/model/model.safetensors")


def linked(answer):
    spans = [f"{span['text']}/{span['label']}" for span in answer["spans"]]
    return [(spans[r["head"]], r["label"], spans[r["tail"]]) for r in answer["relations"]]


@pytest.mark.parametrize(
    "head", [palm.Parse, palm.Extract, lambda: palm.Extract(palm.Extractions(relations="links"))]
)
def test_check_head(head):
    check_head(head())


def test_answers_from_raw_text(run):
    scores = json.loads((run / "results.json").read_text())["test"]
    assert min(scores["facts"]["mean_f1"], scores["tree"]["las"], scores["slots"]["f1"]) > 0.95
    answer, empty, *_ = palm.load(run).predict(TEXTS)
    assert [(s["label"], s["start"], s["end"], s["text"]) for s in answer["facts"]["spans"]] == [
        ("act", 10, 13, "fly"),
        ("trip", 10, 25, "fly in new york"),
        ("city", 17, 25, "new york"),
    ]
    assert linked(answer["facts"]) == [("fly/act", "where", "new york/city")]
    assert answer["tree"] == {
        "tokens": TEXT.split(),
        "heads": [4, 4, 4, 0, 7, 7, 4, 4],
        "relations": ["dep", "dep", "dep", "root", "case", "compound", "obl:loc", "advmod"],
    }
    assert empty["facts"] == {"spans": [], "relations": []}
    assert empty["tree"] == {"tokens": [], "heads": [], "relations": []}
    fitted = palm.load(run).codecs["travel"].targets["facts"].calibration
    assert fitted.keys() == {"temperature", "bias", "relation_temperature", "relation_bias"}


def test_long_rows_are_learned_across_windows(tmp_path):
    def joined(rows):
        text, spans, links = "", [], []
        for row in rows:
            links += [
                [r["head"] + len(spans), r["tail"] + len(spans), "where"] for r in row["links"]
            ]
            spans += [[start + len(text), end + len(text), k] for start, end, k in row["spans"]]
            text += row["text"] + " "
        return {"text": text, "spans": spans, "links": links}

    job = structures.job(tmp_path, steps=60, batch_size=2)
    task = job["tasks"]["travel"]
    task |= {"reader": {"max_length": 18}, "heads": {"facts": task["heads"]["facts"]}}
    for seed, split in enumerate(("train", "dev", "test")):
        tiny.write_rows(task[split], [joined(structures.rows(4, 50 * seed + n)) for n in range(20)])
    assert palm.train(job)["test"]["facts"]["mean_f1"] > 0.95


@pytest.mark.parametrize(("format", "int8"), [("onnx", False), ("onnx", True), ("paddle", False)])
def test_bundles_answer_alike(run, tmp_path, monkeypatch, format, int8):
    monkeypatch.setitem(sys.modules, "paddle2onnx", None)
    palm.export_model(run, tmp_path / "bundle", format=format, int8=int8)
    texts = TEXTS[:2] if int8 else TEXTS
    expected = close_to(palm.load(run).predict(texts), 0.02 if int8 else 1e-3)
    assert palm.load(tmp_path / "bundle").predict(texts) == expected


def test_an_onnx_bundle_answers_without_paddle(run, tmp_path):
    palm.export_model(run, tmp_path / "bundle", format="onnx")
    script = (
        "import json, sys; sys.modules['paddle'] = None; import palm; "
        "print(json.dumps(palm.load(sys.argv[1]).predict(sys.argv[2:])))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "bundle", TEXT])
    assert json.loads(printed) == close_to(palm.load(run).predict([TEXT]))


def test_the_report_and_the_mistakes(run, tmp_path):
    assert all(name in (run / "report.html").read_text() for name in ("→ ", "advmod"))
    [row] = structures.rows(1)
    row["links"][0]["label"], row["deprel"][-1] = "when", "case"
    file = tiny.write_rows(tmp_path / "rows.jsonl", [row])
    outcome = tiny.cli("evaluate", run, file, "--mistakes", tmp_path / "wrong.csv")
    assert outcome.status == 0, outcome.stderr
    facts, tree = csv.DictReader((tmp_path / "wrong.csv").read_text("utf-8").splitlines())
    assert "→ when →" in facts["gold"] and "→ where →" in facts["answer"]
    assert float(facts["score"]) > 0.5
    assert "→ case of" in tree["gold"] and "→ advmod of" in tree["answer"]


def test_check_counts_labels(tmp_path):
    job = tiny.write_job(tmp_path, structures.job(tmp_path, steps=4))
    heads = json.loads(tiny.cli("check", job, "--json").stdout)["tasks"]["travel"]["heads"]
    assert heads["facts"]["labels"] == {"act": 60, "city": 60, "trip": 60, "→ where": 60}
    assert heads["tree"]["labels"]["root"] == 60


def test_parts_static_graphs_and_resuming_train_alike(tmp_path):
    def weights(name, *overrides, **options):
        job = structures.job(tmp_path, steps=6, optimizer="sgd", save_every=3)
        del job["tasks"]["travel"]["dev"], job["tasks"]["travel"]["test"]
        rows = structures.rows(24)
        for row in rows[::3]:
            row["links"] = row["deprel"] = None
        tiny.write_rows(tmp_path / "train.jsonl", rows)
        return weights_of(job | {"output": str(tmp_path / name)}, *overrides, **options)

    whole = weights("whole")
    with pytest.raises(Crash):
        weights("resumed", callbacks=[After(4)])
    others = [
        weights("parts", "trainer.batch_size=2", "trainer.accumulate=4"),
        weights("static", "trainer.static=true"),
        weights("resumed", resume=True),
    ]
    for other in others:
        assert max(np.abs(other[name] - whole[name]).max() for name in whole) < 1e-5


def test_a_kept_head_gains_labels_of_both_kinds(run, tmp_path):
    job = structures.job(tmp_path, steps=0) | {"start_from": str(run)}
    del job["backbone"]
    rows = structures.rows(4)
    rows[0]["spans"].append([0, 1, "a"])
    rows[0]["links"].append([0, 3, "about"])
    tiny.write_rows(tmp_path / "train.jsonl", rows)
    job["tasks"]["travel"]["heads"]["facts"]["relation_labels"] = ["about", "where"]
    palm.train(job)
    grown = palm.load(tmp_path / "run")
    assert grown.codecs["travel"].targets["facts"].labels == ["act", "city", "trip", "a"]
    assert ("fly/act", "where", "new york/city") in linked(grown.predict([TEXT])[0]["facts"])
    del job["tasks"]["travel"]["heads"]["facts"]["relation_labels"]
    palm.train(job, overwrite=True)
    target = palm.load(tmp_path / "run").codecs["travel"].targets["facts"]
    assert target.relation_labels == ["where", "about"]


def test_a_kept_head_whose_relations_are_not_read_says_so(run, tmp_path, caplog):
    job = structures.job(tmp_path, steps=1) | {"start_from": str(run)}
    del job["backbone"]
    column = job["tasks"]["travel"]["heads"]["facts"].pop("relations")
    for file in tmp_path.glob("*.jsonl"):
        file.write_text(file.read_text().replace(f'"{column}"', '"other"'))
    palm.train(job)
    assert "'facts' names no `relations` column" in caplog.text


def test_extending_changes_no_answer(run, tmp_path):
    job = structures.job(tmp_path, steps=3) | {"extend": str(run)}
    del job["backbone"]
    task = job["tasks"].pop("travel")
    job["tasks"]["more"] = task | {"heads": {f"new_{n}": h for n, h in task["heads"].items()}}
    palm.train(job)
    [before], [after] = (palm.load(model).predict([TEXT]) for model in (run, tmp_path / "run"))
    assert {head: after[head] for head in before} == close_to(before)
    assert len(after["new_tree"]["heads"]) == 8


def test_a_shared_head_reads_its_own_columns(tmp_path):
    job = structures.job(tmp_path, steps=3)
    rows = [{"text": r["text"], "a": r["spans"], "b": r["links"]} for r in structures.rows(9)]
    shared = {"type": "extract", "share": "facts", "label": "a", "relations": "b"}
    file = str(tiny.write_rows(tmp_path / "more.jsonl", rows))
    job["tasks"]["more"] = {"train": file, "dev": file, "heads": {"too": shared}}
    assert "relation_f1" in palm.train(job)["dev"]["too"]
    del job["tasks"]["travel"]["heads"]["facts"]["relations"]
    with pytest.raises(palm.PalmError, match="only this one has relations"):
        palm.train(job, overwrite=True)

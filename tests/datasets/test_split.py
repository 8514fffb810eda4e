import json

import pytest

import palm
from palm.datasets import cache, dataset
from palm.datasets.split import Split
from palm.errors import PalmError
from palm.export.dev_scores import dev_files_of_run
from palm.inference.manifest import Manifest
from palm.job.data import read_data
from palm.job.reading import read_job
from tests import tiny

ROWS = tiny.rows(40)


def job(folder, head=(), **data):
    tiny.write_rows(folder / "part-1.jsonl", ROWS[:25])
    tiny.write_rows(folder / "part-2.jsonl", ROWS[25:])
    heads = {"mood": {"type": "classify", "label": "mood", **dict(head)}}
    return tiny.job(folder, steps=2) | {"tasks": {"t": {**data, "heads": heads}}}


def corpus(content):
    return read_data(read_job(content))["t"]


def test_a_list_a_glob_and_rows_equal_one_file(tmp_path):
    folder = tmp_path / "odd [name]"
    folder.mkdir()
    whole = corpus(job(folder, train=tiny.write_rows(folder / "all.jsonl", ROWS), dev=0.2))
    for train in (["part-1.jsonl", "part-2.jsonl"], "part-*.jsonl", ["part-?.jsonl", "*-2.jsonl"]):
        same = corpus(tiny.write_job(folder, job(folder, train=train, dev=0.2)))
        assert (same.train.fingerprint, same.dev_rows) == (whole.train.fingerprint, whole.dev_rows)
    assert corpus(job(folder, train=ROWS, dev=0.2)).train.fingerprint == whole.train.fingerprint


def test_messages_name_the_right_file_even_from_the_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MIN_TOKENS", 0)
    content = job(tmp_path, train=str(tmp_path / "part-*.jsonl"), test=tmp_path / "part-1.jsonl")
    tiny.write_rows(tmp_path / "part-2.jsonl", [ROWS[0], {"text": "good"}])
    first = list(corpus(content).warnings())
    assert "part-1.jsonl: rows that overlap with the training data, and so flatter" in first[0]
    assert "part-2.jsonl: rows with no 'mood'" in first[1] and "line 2)" in first[1]
    monkeypatch.setattr(dataset, "pack", None)
    cached = corpus(content)
    assert list(cached.warnings()) == first
    places = [(f"{tmp_path}/part-1.jsonl", 4), (f"{tmp_path}/part-2.jsonl", 1)]
    assert list(cached.labelled.places([3, 25])) == places


@pytest.mark.parametrize(
    ("train", "message"),
    [
        ("none-*.jsonl", "train: .*matches no file"),
        (["part-1.jsonl", "part-3.jsonl"], r"train\.1: .*does not exist"),
        (["part-1.jsonl", "run/*.jsonl"], r"train\.1: lies in `output`"),
        ([], "should not be empty"),
        (["part-1.jsonl", ROWS[0]], "all files or all rows"),
    ],
)
def test_bad_data_is_refused(tmp_path, train, message):
    (tmp_path / "run").mkdir()
    tiny.write_rows(tmp_path / "run" / "metrics.jsonl", ROWS)
    with pytest.raises(PalmError, match=message):
        read_job(tiny.write_job(tmp_path, job(tmp_path, train=train)))


def test_a_frame_has_no_label_where_it_has_nan(tmp_path):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"text": ["a", "b"], "label": [1, None], "kind": [pandas.NA, "x"]})
    rows = [{"text": "a", "label": 1, "kind": None}, {"text": "b", "label": None, "kind": "x"}]
    assert list(Split(frame).rows(tiny.reader(tmp_path))) == rows
    assert corpus(job(tmp_path, train=pandas.DataFrame(ROWS))).train.labelled == {"mood": 40}


def test_a_dataset_gives_the_names_of_its_labels(tmp_path):
    datasets = pytest.importorskip("datasets")
    names = datasets.ClassLabel(names=["O", "B-x"])
    features = datasets.Features({"label": names, "tags": datasets.Sequence(names)})
    data = datasets.Dataset.from_dict({"label": [1, -1], "tags": [[0, 1], [1]]}, features)
    rows = [{"label": "B-x", "tags": ["O", "B-x"]}, {"label": None, "tags": ["B-x"]}]
    assert list(Split(data).rows(tiny.reader(tmp_path))) == rows


def test_a_run_of_rows_and_files_resumes_and_renames(tmp_path):
    rename = {"positive": "yes", "negative": "no"}
    content = job(tmp_path, {"rename": rename}, train=ROWS, dev=str(tmp_path / "part-*.jsonl"))
    results = palm.train(content)
    assert json.dumps(palm.train(content, resume=True)["dev"]) == json.dumps(results["dev"])
    content["tasks"]["t"]["train"] = ROWS[::-1]
    with pytest.raises(PalmError, match=r"tasks\.t\.train"):
        palm.train(content, resume=True)
    with pytest.raises(PalmError, match="given rows by a program"):
        read_job(tmp_path / "run" / "job.yaml")
    model, manifest = palm.load(tmp_path / "run"), Manifest.open(tmp_path / "run")
    dev = dev_files_of_run(manifest, manifest.tasks)["t"]
    assert dev == ROWS
    answers = [answer["mood"]["label"] for answer in model.predict(ROWS)]
    right = sum(rename[row["mood"]] == one for row, one in zip(ROWS, answers, strict=True))
    assert model.evaluate(dev)["mood"]["accuracy"] == right / 40 > 0

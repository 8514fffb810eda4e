import json

import pytest
import yaml

import palm
from palm.hub.recommended import ENGLISH, MULTILINGUAL, MULTILINGUAL_WORDS
from palm.job.init.draft import draft_job
from tests import tiny


def test_a_draft_runs(tmp_path):
    data = tiny.write_files(tmp_path / "data")
    files = [data / f"{split}.jsonl" for split in ("dev", "train", "test")]
    assert tiny.cli("init", *files, "--output", tmp_path / "job.yaml").status == 0
    job = yaml.safe_load((tmp_path / "job.yaml").read_text())
    assert job["tasks"]["data"]["dev"] == "data/dev.jsonl"
    backbone = json.dumps(tiny.job(data)["backbone"])
    results = palm.train(tmp_path / "job.yaml", f"backbone={backbone}")
    assert results["test"].keys() == {"intent", "slots", "mood", "stars", "language"}
    assert "exists" in tiny.cli("init", *files, "--output", tmp_path / "job.yaml").stderr


@pytest.mark.parametrize(
    ("folder", "types", "pair", "backbone"),
    [
        ("atis/joint", ["classify", "tag"], None, ENGLISH),
        ("atis/intent", ["classify"], None, ENGLISH),
        ("atis/slot", ["tag"], None, ENGLISH),
        ("clinc150", ["classify"], None, ENGLISH),
        ("conll04", ["extract"], None, ENGLISH),
        ("cmrc2018", ["span"], "context", MULTILINGUAL_WORDS),
        ("rte", ["classify"], "text_b", ENGLISH),
        ("stsb", ["regress"], "text_b", ENGLISH),
        ("goemotions", ["multilabel"], None, ENGLISH),
        ("wnut17", ["tag"], None, ENGLISH),
        ("ud_english_ewt", ["tag", "parse"], None, ENGLISH),
        ("squad2", ["span"], "context", ENGLISH),
        ("chnsenticorp", ["classify"], None, MULTILINGUAL),
        ("msra_ner", ["tag"], None, MULTILINGUAL_WORDS),
    ],
)
def test_the_guesses_for_public_data(public_data, folder, types, pair, backbone):
    job = draft_job([public_data / folder], None).job
    [task] = job["tasks"].values()
    assert [head["type"] for head in task["heads"].values()] == types
    assert (task["reader"].get("text_pair"), job["backbone"]["pretrained"]) == (pair, backbone)
    assert "dev" in task
    assert "test" not in task["train"].rpartition("/")[2]


def test_the_example_is_written_anywhere_and_never_over_a_users_file(tmp_path):
    assert tiny.cli("init", "--example", tmp_path / "new").status == 0
    job, backbone = tmp_path / "new/job.yaml", json.dumps(tiny.job(tmp_path)["backbone"])
    results = palm.train(job, f"backbone={backbone}", "trainer.steps=2")
    assert results["test"].keys() == {"intent", "slots", "sentiment"}
    job.write_text("mine")
    assert tiny.cli("init", "--example", tmp_path / "new").status == 2
    assert job.read_text() == "mine"


@pytest.mark.parametrize(
    ("make", "reader", "heads"),
    [
        (lambda n, text: {"text": text, "label_id": n % 3}, {"text": "text"}, ["classify"]),
        (
            lambda n, text: {"user": f"u{n}", "body": text, "label": n % 2},
            {"text": "body"},
            ["classify"],
        ),
        (
            lambda n, text: {"text": text, "date": f"2020-{n}", "label": n % 2},
            {"text": "text"},
            ["classify"],
        ),
        (lambda n, text: {"id": n, "text": text, "label": n % 77}, {"text": "text"}, ["classify"]),
    ],
)
def test_the_guesses_for_common_tables(tmp_path, make, reader, heads):
    rows = [make(number, row["text"]) for number, row in enumerate(tiny.rows(200))]
    [task] = draft_job([tiny.write_rows(tmp_path / "a.jsonl", rows)], None)[0]["tasks"].values()
    assert (task["reader"], [head["type"] for head in task["heads"].values()]) == (reader, heads)

"""A file to predict need not be written as the training file was."""

import pytest

import palm
from palm.inference.inputs import file_rows
from palm.inference.route import Route
from tests import tiny

COLUMNS = {"columns": ["label", "text"]}


@pytest.mark.parametrize(
    ("keys", "name", "content", "texts"),
    [
        (
            COLUMNS,
            "a.tsv",
            "x\tfly in rome\ny\teat, then sleep\n",
            ["fly in rome", "eat, then sleep"],
        ),
        (COLUMNS, "a.tsv", "text\tid\nfly\t1\neat\t2\n", ["fly", "eat"]),
        (COLUMNS, "a.txt", "fly in rome\neat, then sleep\n", ["fly in rome", "eat, then sleep"]),
        ({"format": "text"}, "a.jsonl", '{"text": "fly"}\n', ["fly"]),
        ({"format": "tsv"}, "a.csv", "id,text\n1,fly\n", ["fly"]),
        ({"encoding": "cp1250"}, "a.txt", "café in zürich\n", ["café in zürich"]),
        ({"encoding": "cp1250"}, "a.txt", "łódź\n".encode("cp1250"), ["łódź"]),
    ],
)
def test_the_file_keys_of_training_yield_to_what_a_file_shows(tmp_path, keys, name, content, texts):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    route = Route(tiny.reader(tmp_path, text="text", **keys), {"head": palm.Classes()})
    _, rows = file_rows(tmp_path / name, [route], labelled=False)
    assert [row["text"] for row in rows] == texts


def test_an_unknown_key_is_named(trained):
    with pytest.raises(palm.PalmError, match="Did you mean 'encoding'"):
        palm.load(trained).evaluate(trained.parent / "dev.jsonl", encodng="utf-8")


def test_a_head_is_not_scored_on_another_tasks_labels(tmp_path):
    job = tiny.job(tmp_path, steps=0)
    job["tasks"] = {}
    for head in ("intent", "mood"):
        rows = [{"text": row["text"], "label": row[head]} for row in tiny.rows(9)]
        file = tiny.write_rows(tmp_path / f"{head}.jsonl", rows)
        job["tasks"][head] = {"train": file, "heads": {head: "classify"}}
    palm.train(job)
    assert palm.load(tmp_path / "run").evaluate(tmp_path / "mood.jsonl").keys() == {"mood"}

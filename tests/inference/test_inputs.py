"""A file to predict need not be written as the training file was."""

import io

import pytest

import palm
from palm.datasets.codec import Codec
from palm.inference.inputs import file_rows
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
    codec = Codec(tiny.reader(tmp_path, text="text", **keys), {"head": palm.Classes()})
    _, rows = file_rows(tmp_path / name, [codec], labelled=False)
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


def read(tmp_path, monkeypatch, name, content, keys=(), **options):
    """The rows that a tagger of cities gets from a file, or from stdin if the name is "-"."""
    if name == "-":
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content.encode())))
    else:
        (name := tmp_path / name).write_text(content)
    targets = {"slots": palm.Tags("tags", ["O", "B-city", "I-city"])}
    reader = tiny.reader(tmp_path, **dict(keys))
    reader.bind(targets)
    source, rows = file_rows(name, [Codec(reader, targets)], keep_blank=True, **options)
    return list(rows), " ".join(source.warnings())


@pytest.mark.parametrize("name", ["notes.txt", "notes", "-"])
@pytest.mark.parametrize(
    "keys", [{}, {"format": "conll"}, {"delimiter": ","}, {"columns": ["tags", "tokens"]}]
)
@pytest.mark.parametrize(
    "content",
    [
        "gate B-4\nhighway I-80\nseat B-19",
        "text, then ring me\nno, never",
        "ROOM DIRTY\nSTAFF RUDE\n\nLATE BUS",
        "review, comment\nyes, please",
        "dear all\ntext,label\nhello,there",
    ],
)
def test_prose_that_looks_like_more_gives_a_row_a_line(tmp_path, monkeypatch, name, keys, content):
    rows, _ = read(tmp_path, monkeypatch, name, content, keys)
    assert rows == [{"text": line} for line in content.split("\n")]


@pytest.mark.parametrize("name", ["notes.txt", "-"])
@pytest.mark.parametrize(
    ("content", "first"),
    [
        ('{"text": "fly"}\n{"text": "eat"}\n', {"text": "fly"}),
        ("Ticket No,text\n1,fly\n2,eat\n", {"Ticket No": "1", "text": "fly"}),
        ("id, tokens\n1, fly\n2, eat\n", {"id": "1", "tokens": "fly"}),
        ("in O\nrome B-city\n\neat O\n", {"tokens": ["in", "rome"], "tags": ["O", "B-city"]}),
    ],
)
def test_a_text_that_is_clearly_more_is_read_as_that(tmp_path, monkeypatch, name, content, first):
    rows, warnings = read(tmp_path, monkeypatch, name, content)
    assert (len(rows), rows[0], warnings) == (2, first, "")


def test_the_other_reading_is_named_and_works(tmp_path, monkeypatch):
    content = "gate B-4\nhighway I-80\n"
    assert "--reader format=conll" in read(tmp_path, monkeypatch, "-", content)[1]
    [row], _ = read(tmp_path, monkeypatch, "-", content, options={"format": "conll"})
    assert row["tokens"] == ["gate", "highway"]


@pytest.mark.parametrize("name", ["dev.conll", "dev.txt", "-"])
@pytest.mark.parametrize("options", [{}, {"encoding": "utf-8"}])
def test_a_conll_file_has_the_columns_of_training(tmp_path, monkeypatch, name, options):
    keys = {"columns": ["id", "tokens", "tags"]}
    content = "-DOCSTART- x O\n\n1 in O\n2 rome B-city\n\n1 eat O\n"
    rows, said = read(tmp_path, monkeypatch, name, content, keys, labelled=True, options=options)
    assert rows[0] == {"id": ["1", "2"], "tokens": ["in", "rome"], "tags": ["O", "B-city"]}
    assert "columns id, tokens, tags of training" in said
    rows, _ = read(tmp_path, monkeypatch, name, "in O\nrome B-city\n", keys, labelled=True)
    assert rows[0]["tokens"] == ["in", "rome"]


def test_a_header_that_training_would_have_renamed_is_reported(tmp_path, monkeypatch):
    keys = {"columns": ["title", "tokens"], "header_line": 1}
    file = ("dev.tsv", "tokens\tbody\nfly\teat\n", keys)
    _, said = read(tmp_path, monkeypatch, *file)
    assert "--reader header_line=1 --reader 'columns=[title, tokens]'" in said
    assert read(tmp_path, monkeypatch, *file, options=keys) == (
        [{"title": "fly", "tokens": "eat"}],
        "",
    )

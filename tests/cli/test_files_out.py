import csv
import json
from itertools import product
from pathlib import Path

import pytest
from sklearn.metrics import precision_recall_fscore_support

import palm
from palm.inference.tables import Destination
from tests import tiny

STORED = Path(__file__).parent.parent / "stored" / "v1"
MODEL = STORED / "onnx"
TEXTS = ["fly in new york good", "", "please eat in oslo awful"]


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def tickets(tmp_path):
    rows = [f"00{at},old,sleep,{text}\n\n" for at, text in enumerate(TEXTS)]
    (tmp_path / "tickets.csv").write_text("id,intent,text,body\n" + "".join(rows))
    return tmp_path / "tickets.csv"


def test_kept_columns_stand_beside_the_answers_to_the_named_text(tickets):
    out = tickets.with_name("scored.csv")
    done = tiny.cli("predict", MODEL, tickets, "--reader=text=body", "--keep=id,intent", "-o", out)
    assert "'intent' is kept as 'input_intent'" in done.stderr
    rows = [row for row in table(out) if row["id"]]
    assert [(r["id"], r["input_intent"]) for r in rows] == [(f"00{n}", "old") for n in range(3)]
    for row, answer in zip(rows, palm.load(MODEL).predict(TEXTS), strict=True):
        assert row["intent"] == answer["intent"]["label"]
        assert float(row["mood.score"]) == pytest.approx(answer["mood"]["score"], abs=1e-5)
        assert json.loads(row["slots.tags"]) == answer["slots"]["tags"]


@pytest.mark.parametrize("model", ["onnx", "paddle", "model"])
def test_heads_are_chosen_and_jsonl_is_what_stdout_gets(tickets, model):
    command = ["predict", STORED / model, tickets, "--heads=slots,mood", "--keep=all"]
    printed = lines(tiny.cli(*command).stdout)
    assert list(printed[0]) == ["id", "intent", "text", "body", "slots", "mood"]
    tiny.cli(*command, "--output", tickets.with_suffix(".jsonl"))
    assert lines(tickets.with_suffix(".jsonl").read_text()) == printed


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("predict --output tickets.csv", "is the file that is read"),
        ("predict --output link.csv", "is the file that is read"),
        ("evaluate --mistakes tickets.csv", "is the file that is read"),
        ("predict --output a.xlsx", ".parquet"),
        ("predict --output nowhere/a.csv", "a folder that exists"),
        ("predict --output a.csv --keep idd", "Did you mean 'id'"),
        ("predict --output a.csv --reader text=bdy", "Did you mean 'body'"),
        ("predict --reader text_pair=body", "No task reads a second text"),
        ("predict --heads slot", "Did you mean 'slots'"),
        ("predict --heads slots --task reviews", "not both"),
        ("evaluate --keep id", "--mistakes"),
        ("predict --overwrite", "--output"),
        ("predict --output tickets.csv --overwrite", "is the file that is read"),
    ],
)
def test_refusals_write_nothing(tickets, monkeypatch, arguments, advice):
    monkeypatch.chdir(tickets.parent)
    Path("link.csv").symlink_to(tickets)
    before = tickets.read_bytes()
    command, *options = arguments.split()
    outcome = tiny.cli(command, MODEL, tickets, *options)
    assert (outcome.status, advice in outcome.stderr) == (2, True), outcome.stderr
    assert {p.name: p.read_bytes() for p in Path().iterdir()} == dict.fromkeys(
        ["tickets.csv", "link.csv"], before
    )


def test_every_wrong_row_is_listed_and_labels_are_scored(tmp_path):
    rows = tiny.rows(90, seed=5)
    for row in rows[::4]:
        row["slots"] = ["O"] * len(row["slots"])
    answers = palm.load(MODEL).predict([row["text"] for row in rows])
    columns = ("intent", "slots", "mood")
    renamed = [
        {"id": at, "body": row["text"], **{c: row[c] for c in columns}}
        for at, row in enumerate(rows, 1)
    ]
    file, out = tiny.write_rows(tmp_path / "a.jsonl", renamed), tmp_path / "wrong.jsonl"
    options = ["--reader=text=body", "--mistakes", out, "--keep=id", "--labels", "--json"]
    scores = json.loads(tiny.cli("evaluate", MODEL, file, *options).stdout)
    listed = lines(out.read_text())
    for head, field in {"intent": "label", "slots": "tags"}.items():
        own = [wrong for wrong in listed if wrong["head"] == head]
        pairs = enumerate(zip(rows, answers, strict=True), 1)
        expected = [at for at, (row, answer) in pairs if row[head] != answer[head][field]]
        assert len(expected) > 5
        assert sorted(wrong["line"] for wrong in own) == expected == sorted(w["id"] for w in own)
        sure = [wrong["score"] or 0 for wrong in own]
        assert sure == sorted(sure, reverse=True)
        assert sure[0] > 0
    golds, given = [row["intent"] for row in rows], [a["intent"]["label"] for a in answers]
    worst = listed[0]
    assert (worst["gold"], worst["answer"]) == (golds[worst["id"] - 1], given[worst["id"] - 1])
    for label in scores["intent"]["labels"]:
        wanted = precision_recall_fscore_support(
            golds, given, labels=[label["label"]], zero_division=0
        )
        found = [label[key] or 0 for key in ("precision", "recall", "f1", "support")]
        assert found == pytest.approx([value[0] for value in wanted])
    assert "recall" in tiny.cli("evaluate", MODEL, file, options[0], "--labels").stdout


def test_every_type_of_head_has_mistakes_and_flat_columns(tmp_path):
    rows = [
        row
        | {"topics": [row["intent"], row["mood"]], "stars": 1234567.25 + row["stars"]}
        | {"other": "a trip", "ask": "in", "answers": ["in"]}
        for row in tiny.rows(24)
    ]
    file, out = tiny.write_rows(tmp_path / "a.jsonl", rows), tmp_path / "out.csv"
    pair = {"text": "text", "text_pair": "other"}
    tasks = {
        "topics": ({"text": "text"}, {"type": "multilabel", "label": "topics"}),
        "stars": ({"text": "text"}, {"type": "regress", "label": "stars"}),
        "alike": (pair, {"type": "match", "label": "mood"}),
        "where": ({"text": "ask", "text_pair": "text"}, {"type": "span"}),
        "fill": ({"text": "text"}, {"type": "mlm"}),
    }
    job = tiny.job(tmp_path, steps=5)
    job["tasks"] = {n: {"train": file, "reader": r, "heads": {n: h}} for n, (r, h) in tasks.items()}
    palm.train(job)
    heads = f"--heads={','.join(tasks)}"
    tiny.cli("evaluate", tmp_path / "run", file, heads, "--mistakes", out)
    wrong = table(out)
    assert {row["head"] for row in wrong} == tasks.keys()
    stars = [row for row in wrong if row["head"] == "stars"]
    assert all(float(row["gold"]) == rows[int(row["line"]) - 1]["stars"] for row in stars)
    errors = [float(row["error"]) for row in stars]
    assert errors == sorted(errors, reverse=True)
    run = tmp_path / "run"
    tiny.cli("predict", run, file, heads, "--output", out, "--overwrite")
    columns = {"topics", "topics.scores.food", "stars", "alike.score", "where.start", "fill.fills"}
    assert columns <= table(out)[0].keys()

    # Each head's answers are known again, and neither data nor the run's own files are.
    new = tiny.write_rows(tmp_path / "new.jsonl", rows[:2])
    for head, suffix in product(tasks, ("csv", "jsonl")):
        again = ["predict", run, new, "--heads", head, "-o", tmp_path / f"{head}.{suffix}"]
        assert [tiny.cli(*again).status for _ in range(2)] == [0, 0]
    (tmp_path / "rated.csv").write_text("text,stars\nso good,4.25\n")
    for command in (
        ["predict", run, new, "-o", tmp_path / "rated.csv"],
        ["predict", run / "model", new, "-o", file, "--overwrite"],
        ["evaluate", run, new, "--mistakes", run / "metrics.jsonl"],
    ):
        before = Path(command[4]).read_bytes()
        assert (tiny.cli(*command).status, Path(command[4]).read_bytes()) == (2, before)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "parquet"])
def test_an_output_replaces_only_an_earlier_one_of_its_kind(tmp_path, suffix):
    if suffix == "parquet":
        pytest.importorskip("pyarrow")
    rows = [row | {"intent": "sleep", "meta": {"score": 0.5}} for row in tiny.rows(6)]
    file, out = tiny.write_rows(tmp_path / "a.jsonl", rows), tmp_path / f"out.{suffix}"
    Destination(out).write(rows)
    predict = ["predict", MODEL, file, "-o", out]
    evaluate = ["evaluate", MODEL, file, "--mistakes", out]
    for command, other_options in ((predict, "--heads=mood"), (evaluate, "--keep=all")):
        before = out.read_bytes()
        assert "--overwrite" in tiny.cli(*command).stderr
        assert out.read_bytes() == before
        assert tiny.cli(*command, other_options, "--overwrite").status == 0
        assert tiny.cli(*command).status == 0

"""`palm pick`, with tiny models."""

import csv
import json
import shutil

import pytest

import palm
from palm.tools.pick import picker
from palm.tools.pick.picker import pick
from tests import structures, tiny


def read(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def write(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def texts(count, seed=50):
    return [{"id": at, "text": row["text"]} for at, row in enumerate(tiny.rows(count, seed))]


@pytest.fixture
def cover(trained, tmp_path):
    """Run the command with no model, on an encoder that needs no download."""

    def run(file, rows, *more):
        out = tmp_path / "out.csv"
        return tiny.cli("pick", file, "--rows", rows, "-o", out, "--backbone", trained, *more), out

    return run


def test_rows_keep_their_columns_and_gain_an_empty_label(cover, tmp_path):
    rows = [{"n": str(r["id"]), "body": r["text"], "who": "=1+1"} for r in texts(80)]
    outcome, out = cover(write(tmp_path / "in.csv", rows), 9, "--text", "body", "--label", "intent")
    assert outcome.status == 0
    picked = read(out)
    assert picked == [rows[int(one["n"])] | {"who": "'=1+1", "intent": ""} for one in picked]
    assert len({one["body"] for one in picked}) == 9
    assert all(any(verb in one["body"] for one in picked) for verb in tiny.VERBS)


def test_an_output_that_may_hold_labels_is_not_replaced(cover, tmp_path):
    file = write(tmp_path / "in.csv", texts(10))
    before = cover(file, 2)[1].read_bytes()
    outcome, out = cover(file, 3)
    assert (outcome.status, out.read_bytes()) == (2, before)
    assert len(read(cover(file, 3, "--overwrite")[1])) == 3


def test_near_duplicates_empty_and_labelled_rows_are_not_picked(cover, tmp_path):
    long = "i want to fly in new york now please and eat in san jose on a great trip number"
    given = ["eat in rome", "Eat in  Rome!", f"{long} 1", f"{long} 2", " ", "sleep", "SLEEP", "fly"]
    rows = [{"text": text, "label": "hotel" * (text == "SLEEP")} for text in given]
    outcome, out = cover(write(tmp_path / "in.csv", rows), 20)
    assert sorted(one["text"][:9] for one in read(out)) == ["eat in ro", "fly", "i want to"]
    assert "Only 3 of the 20 rows" in outcome.stderr


def test_a_file_that_is_all_labelled_is_picked_from(cover, tmp_path):
    outcome, out = cover(write(tmp_path / "in.csv", [r | {"label": "a"} for r in texts(9)]), 2)
    assert [one["label"] for one in read(out)] == ["a", "a"]
    assert "have labels, so labelled ones are picked" in outcome.stderr


@pytest.mark.parametrize(
    ("content", "more", "message"),
    [
        ("", [], "is empty"),
        ("id,text\n", [], "has no rows"),
        ("id,text\n1,\n2, \n", [], "has no row to pick"),
        ("one,two\nfly,eat\n", [], "Name it with --text COLUMN"),
        ("id,text\n1,fly\n", ["--text", "txet"], "there is no column 'txet'"),
        ("id,text\n1,fly\n", ["--heads", "mood"], "Only a model has heads"),
    ],
)
def test_what_cannot_be_picked_from_is_refused(cover, tmp_path, content, more, message):
    (tmp_path / "in.csv").write_text(content)
    outcome, out = cover(tmp_path / "in.csv", 2, *more)
    assert (outcome.status, out.exists()) == (2, False)
    assert message in outcome.stderr


def test_a_sample_is_the_same_in_any_order(trained, monkeypatch):
    monkeypatch.setattr(picker, "MOST_ROWS", 20)
    rows = [row["text"] for row in texts(200)]
    assert pick(rows, 4, backbone=trained) == pick(rows[::-1], 4, backbone=trained)


def test_a_models_own_rows_are_skipped_and_its_guesses_are_its_answers(trained):
    files = [trained.parent / name for name in ("moods.jsonl", "dev.jsonl")]
    seen = {json.loads(line)["text"] for file in files for line in file.read_text().splitlines()}
    picked = pick(
        [*sorted(seen), *(r["text"] for r in texts(40))], 500, model=trained, heads=["mood"]
    )
    assert len(picked) > 15
    assert seen.isdisjoint(one["text"] for one in picked)
    answers = palm.load(trained).predict([one["text"] for one in picked], "reviews")
    assert [(one["mood"], one["mood.guess"]) for one in picked] == [
        (None, answer["mood"]["label"]) for answer in answers
    ]


def test_a_model_picks_among_the_rows_that_it_is_least_sure_of(trained):
    rows = [f"{row['text']} trip" for row in texts(90)]
    answers = palm.load(trained).predict(rows, "reviews")
    scores = {text: answer["mood"]["score"] for text, answer in zip(rows, answers, strict=True)}
    picked = pick(rows, 5, model=trained, heads=["mood"])
    assert max(scores[one["text"]] for one in picked) <= sorted(scores.values())[len(scores) // 3]


def test_a_model_without_its_job_says_that_it_cannot_skip(trained, tmp_path, caplog):
    shutil.copytree(trained / "model", tmp_path / "model")
    assert len(pick(texts(9), 2, model=tmp_path / "model")) == 2
    assert "rows that it was trained on may be picked" in caplog.text


def _with_every_label(count, seed):
    return [
        row
        | {
            "topics": [row["intent"], row["mood"]],
            "cities": [span for span in row["spans"] if span[2] == "city"],
            "question": "in",
            "answer": row["tokens"][-2],
        }
        for row in structures.rows(count, seed)
    ]


@pytest.mark.parametrize(
    ("heads", "reader", "perfect"),
    [
        (
            {
                "intent": {"type": "classify", "label": "intent"},
                "topics": {"type": "multilabel", "label": "topics"},
                "slots": {"type": "tag", "label": "slots"},
                "tree": {"type": "parse"},
            },
            {},
            {"intent": "accuracy", "topics": "f1", "slots": "f1", "tree": "las"},
        ),
        (
            {
                "facts": {"type": "extract", "label": "spans", "relations": "links"},
                "cities": {"type": "tag", "label": "cities"},
            },
            {},
            {"facts": "f1", "cities": "f1"},
        ),
        ({"stars": {"type": "regress", "label": "stars"}}, {}, {"stars": "pearson"}),
        (
            {"answer": {"type": "span", "label": "answer"}},
            {"text": "question", "text_pair": "text"},
            {"answer": "exact_match"},
        ),
    ],
    ids=["labels", "spans", "values", "answers"],
)
def test_copied_guesses_are_read_as_the_answers_and_train(tmp_path, heads, reader, perfect):
    job = tiny.job(tmp_path, steps=40, learning_rate=5e-3)
    train = tiny.write_rows(tmp_path / "train.jsonl", _with_every_label(60, 0))
    task = {"train": [str(train)], "reader": reader or {"text": "text"}, "heads": heads}
    job |= {"tasks": {"all": task}, "backbone": job["backbone"] | {"layers": 1}}
    palm.train(job)
    pool = write(tmp_path / "pool.csv", [row | {"question": "in"} for row in texts(40)])
    out = tmp_path / "out.csv"
    assert tiny.cli("pick", pool, "--rows", 8, "-o", out, "--model", job["output"]).status == 0

    picked = read(out)
    columns = [name.removesuffix(".guess") for name in picked[0] if name.endswith(".guess")]
    assert {row[column] for row in picked for column in columns} == {""}
    assert all(row.get("cities.guess", "[").startswith("[") for row in picked)
    write(out, [row | {column: row[f"{column}.guess"] for column in columns} for row in picked])
    scores = palm.load(job["output"]).evaluate(out)
    assert {head: scores[head][metric] for head, metric in perfect.items()} == pytest.approx(
        dict.fromkeys(perfect, 1), abs=1e-3
    )
    task["train"].append(str(out))
    palm.train(job, "trainer.steps=1", overwrite=True)
    assert palm.load(job["output"]).manifest.provenance.rows["all"]["train"] == 68

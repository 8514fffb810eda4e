"""`palm diff`, against counts that are made here from each model's own answers."""

import csv
import json

import pytest
from scipy import stats

import palm
from palm import diff
from palm.targets.renaming import Renaming
from palm.tools.diff.answers import change_between
from palm.tools.diff.renaming import rename_answer
from tests import structures, tiny
from tests.export import bundles

ROWS = [row | {"id": at} for at, row in enumerate(tiny.rows(80, seed=5))]
MARKUP = "<script>alert(1)</script>"


@pytest.fixture(scope="module")
def weak(tmp_path_factory):
    job = tiny.job(tmp_path_factory.mktemp("weak"), epochs=2)
    palm.train(job)
    return job["output"]


@pytest.fixture
def file(tmp_path):
    return tiny.write_rows(tmp_path / "rows.jsonl", ROWS)


def relabelled(trained, folder, labels, renamed):
    """The same weights, with other names for `intent`'s labels."""

    def change(manifest):
        manifest["tasks"]["travel"]["heads"]["intent"]["target"]["options"]["labels"] = labels
        manifest["provenance"]["renamed"] = {"intent": renamed}

    return bundles.altered(trained / "model", folder, change)


def test_counts_and_interval_are_those_of_the_models_own_answers(trained, weak, file):
    old, new = ([a["mood"] for a in palm.load(m).predict(ROWS)] for m in (trained, weak))
    was, now = (
        [answer["label"] == row["mood"] for answer, row in zip(side, ROWS, strict=True)]
        for side in (old, new)
    )
    broken = [at for at in range(80) if was[at] and not now[at]]
    fixed = [at for at in range(80) if now[at] and not was[at]]
    found = json.loads(tiny.cli("diff", trained, weak, file, "--json", "--keep", "id").stdout)
    mood = found["heads"]["mood"]
    score = mood["score"]
    assert (score["broken"], score["fixed"]) == (len(broken), len(fixed)) != (0, 0)
    assert mood["changed"] == len(broken + fixed) == sum(move["count"] for move in mood["moves"])
    paired = stats.ttest_rel([*map(float, now)], [*map(float, was)]).confidence_interval()
    assert score["interval"] == pytest.approx(list(paired))
    assert score["drop"] == pytest.approx(100 * (sum(was) - sum(now)) / 80)
    surest = sorted(broken, key=lambda at: -old[at]["score"] - new[at]["score"])
    assert [one["id"] for one in mood["examples"]][: len(broken)] == surest
    for side, model in (("old", trained), ("new", weak)):
        assert (
            found["heads"]["slots"]["score"][side] == palm.load(model).evaluate(file)["slots"]["f1"]
        )


def test_without_labels_the_same_rows_have_changed(trained, weak, file, tmp_path):
    (texts := tmp_path / "texts.txt").write_text("\n".join(row["text"] for row in ROWS))
    plain, labelled = (diff(trained, weak, data)["heads"] for data in (texts, file))
    assert {head: (of["changed"], of["score"]) for head, of in plain.items()} == {
        head: (of["changed"], None) for head, of in labelled.items()
    }
    assert "no labels for it" in diff(trained, weak, texts, max_drop=100)["failed"]["mood"]
    others = [row | {"mood": "7"} for row in ROWS]
    assert list(diff(trained, weak, others, heads=["mood"], max_drop=100)["failed"]) == ["mood"]
    assert diff(trained, trained, texts, max_drop=0)["failed"] == {}


def test_the_gate(trained, weak, file, tmp_path):
    drop = diff(trained, weak, file)["heads"]["mood"]["score"]["drop"]
    gated = ("diff", trained, weak, file, "--heads", "mood", "--max-drop")
    assert [tiny.cli(*gated, points).status for points in (drop, drop - 0.01, -1)] == [0, 1, 2]
    palm.export_model(trained, tmp_path / "bundle", format="onnx", heads=["intent"])
    found = diff(trained, tmp_path / "bundle", file, max_drop=1)
    assert (found["heads"]["intent"]["changed"], list(found["failed"])) == (0, ["slots", "mood"])


@pytest.mark.parametrize("recorded", [True, False])
def test_a_renamed_label_is_no_change_whichever_name_the_file_has(trained, tmp_path, recorded):
    names = {"food": "meal"}
    new = relabelled(
        trained, tmp_path / "new", ["flight", "meal", "hotel"], names if recorded else {}
    )
    accuracy = palm.load(trained).evaluate(ROWS)["intent"]["accuracy"]
    for rows in (ROWS, [row | {"intent": names.get(row["intent"], row["intent"])} for row in ROWS]):
        file = tiny.write_rows(tmp_path / "rows.jsonl", rows)
        flags = [] if recorded else ["--rename", "intent.food=meal"]
        found = json.loads(tiny.cli("diff", trained, new, file, "--json", *flags).stdout)
        score = found["heads"]["intent"]["score"]
        assert (found["heads"]["intent"]["changed"], score["old"], score["new"]) == (
            0,
            *[accuracy] * 2,
        )


def test_a_swap_that_both_models_record_is_not_made_again(trained, tmp_path):
    swap = {"food": "hotel", "hotel": "food"}
    new = relabelled(trained, tmp_path / "new", ["flight", "hotel", "food"], swap)
    texts = [row["text"] for row in ROWS]
    assert [diff(old, new, texts)["heads"]["intent"]["changed"] for old in (trained, new)] == [0, 0]


def test_a_dropped_span_takes_its_relations_along():
    spans = [
        {"label": label, "start": at, "end": at + 1, "text": label}
        for at, label in enumerate("abc")
    ]
    links = [{"head": 0, "tail": 1, "label": "r"}, {"head": 1, "tail": 2, "label": "r"}]
    old = rename_answer({"spans": spans, "relations": links}, Renaming({"a": None, "r": "s"}))
    new = {"spans": spans[1:], "relations": [{"head": 0, "tail": 1, "label": "s"}]}
    assert old == new
    change = change_between(old, new | {"relations": []}, 1)
    assert (change.old, change.new, change.moves) == ("b → s → c", "", [("s", None)])


def test_a_number_has_changed_once_it_moves_by_a_tenth_of_the_labels_spread():
    moved = [change_between({"value": 3.0}, {"value": v}, 2).is_real for v in (3.19, 3.21, 2.7)]
    assert moved == [False, True, True]


@pytest.mark.parametrize("make", [bundles.job_of_every_head, structures.job])
def test_every_kind_of_head_gets_the_scores_that_evaluate_gives(make, tmp_path):
    job, runs = make(tmp_path), [tmp_path / "old", tmp_path / "new"]
    for seed, run in enumerate(runs):
        palm.train(job, f"output={run}", f"trainer.seed={seed}", "trainer.steps=0")
    old, new = (palm.load(run, allow_plugins=True) for run in runs)
    for name, task in job["tasks"].items():
        heads, data = list(task["heads"]), task["train"]
        scores = [model.evaluate(data, name) for model in (old, new)]
        same, found = (diff(old, other, data, heads=heads)["heads"] for other in (old, new))
        for head in heads:
            score = found[head]["score"]
            assert [score["old"], score["new"]] == [of[head][score["metric"]] for of in scores]
            assert (same[head]["changed"], same[head]["score"]["drop"]) == (0, 0)
            assert found[head]["changed"] >= score["fixed"] + score["broken"]


def test_the_file_has_every_change_and_the_page_keeps_text_as_text(trained, weak, tmp_path):
    file = tiny.write_rows(tmp_path / "rows.jsonl", [row | {"id": MARKUP} for row in ROWS])
    for name in ("changes.csv", "page.html") * 2:
        outcome = tiny.cli("diff", trained, weak, file, "-o", tmp_path / name, "--keep", "id")
        assert (outcome.status, "broken" in outcome.stdout) == (0, True)
    with (tmp_path / "changes.csv").open(encoding="utf-8-sig") as table:
        records = list(csv.DictReader(table))
    for head, found in diff(trained, weak, file)["heads"].items():
        kinds = [record["change"] for record in records if record["head"] == head]
        assert (len(kinds), kinds) == (found["changed"], sorted(kinds))
    page = (tmp_path / "page.html").read_text("utf-8")
    assert MARKUP not in page and "&lt;script&gt;" in page


def test_a_failed_gate_comes_first_on_the_page(trained, weak, file, tmp_path):
    outcome = tiny.cli("diff", trained, weak, file, "-o", tmp_path / "page.html", "--max-drop", 0)
    before, _, after = (tmp_path / "page.html").read_text().partition("<table")
    assert outcome.status == 1
    assert "fails --max-drop" in before and "fails --max-drop" not in after


def test_no_other_file_is_replaced(trained, weak, file, tmp_path):
    (mine := tmp_path / "mine.html").write_text("mine")
    for out, flags in [
        (mine, []),
        (file, ["--overwrite"]),
        (f"{weak}/../moods.jsonl", ["--overwrite"]),
    ]:
        assert "Name another" in tiny.cli("diff", trained, weak, file, "-o", out, *flags).stderr
    assert mine.read_text() == "mine"


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--heads", "moood"], "Did you mean 'mood'"),
        (["--rename", "fod=hotel"], "Did you mean 'food'"),
        (["--rename", "food=hotl"], "Did you mean 'hotel'"),
        (["--rename", "food"], "OLD=NEW"),
        (["--keep", "idd"], "Did you mean 'id'"),
        (["--reader", "text=body"], "no column 'body'"),
    ],
)
def test_a_mistake_is_named(trained, file, flags, said):
    outcome = tiny.cli("diff", trained, trained, file, *flags)
    assert (outcome.status, said in outcome.stderr) == (2, True), outcome.stderr


def test_an_interval_on_few_rows_is_possible_and_like_warnings_come_once(trained, weak, caplog):
    found = diff(trained, weak, [*ROWS[:2], {"tokens": ["fly"], "text": "fly"}])
    assert [one["score"]["interval"] for one in found["heads"].values()] == [[-1, 1]] * 3
    (said,) = (message for message in caplog.messages if "rows with no label" in message)
    assert "2 more like it" in said

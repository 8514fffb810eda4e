import json

import pytest

from tests import tiny


def test_check_reports_what_a_count_by_hand_gives(tmp_path):
    (tmp_path / "a.tsv").write_text(
        "text\tlabel\nfly in rome\tx\neat zzz\tx\nfly  in rome\ty\ni want to eat in oslo now\tx\n"
    )
    (tmp_path / "b.tsv").write_text("text\tlabel\neat zzz\tx\nsleep\tnew\n")
    job = tiny.job(tmp_path, epochs=3, batch_size=3)
    job["tasks"] = {
        "t": {
            "train": "a.tsv",
            "dev": "b.tsv",
            "reader": {"max_length": 6, "truncate": True},
            "heads": {"h": "classify"},
        }
    }
    path = tiny.write_job(tmp_path, job)
    found = json.loads(tiny.cli("check", path, "--json").stdout)
    train, dev = str(tmp_path / "a.tsv"), str(tmp_path / "b.tsv")
    assert found["tasks"]["t"].pop("training")["batch_size"] == 3
    assert found["tasks"]["t"]["heads"]["h"].pop("conflicts") == [
        {"file": train, "line": 4, "repeats": {"file": train, "line": 2}}
    ]
    assert found["tasks"]["t"] == {
        "rows": {"train": 4, "dev": 1},
        "updates": 6,
        "passes": 3,
        "lengths": {"median": 5, "p95": 9, "longest": 9, "max_length": 6, "over_max_length": 1},
        "unknown_token_rate": pytest.approx(1 / 12),
        "heads": {"h": {"labelled": 4, "labels": {"x": 3, "y": 1}, "conflicting_duplicates": 1}},
        "overlap": {"dev": 1},
        "leaks": {"dev": [{"file": dev, "line": 2, "repeats": {"file": train, "line": 3}}]},
    }
    warnings = "\n".join(found["warnings"])
    for expected in (
        "cut to 6 tokens: 1",
        "'new'",
        "8% of its tokens",
        "line 4, against 2",
        "overlap",
    ):
        assert expected in warnings
    tables = tiny.cli("check", path)
    assert "x (3)" in tables.stdout
    assert "overlap" in tables.stderr
    assert not (tmp_path / "run").exists()


def test_duplicates_conflict_by_meaning(tmp_path):
    rows = [("fly", ["a", "b"]), ("fly", ["b", "a"]), ("eat", None), ("eat", ["a"]), ("eat", ["b"])]
    tiny.write_rows(tmp_path / "a.jsonl", [{"text": text, "label": label} for text, label in rows])
    job = tiny.job(tmp_path) | {"tasks": {"t": {"train": "a.jsonl", "heads": {"h": "multilabel"}}}}
    found = json.loads(tiny.cli("check", tiny.write_job(tmp_path, job), "--json").stdout)
    assert found["tasks"]["t"]["heads"]["h"]["conflicting_duplicates"] == 1
    assert "line 5, against 4" in found["warnings"][-1]


def test_labels_apart_by_a_full_stop_or_a_blank_are_named(tmp_path):
    labels = ["late", "late", "late.", "no bus", "nobus", "1.5", "15"]
    rows = [{"text": "fly " * (at + 1), "label": label} for at, label in enumerate(labels)]
    tiny.write_rows(tmp_path / "a.jsonl", rows)
    job = tiny.job(tmp_path) | {"tasks": {"t": {"train": "a.jsonl", "heads": {"h": "classify"}}}}
    warnings = tiny.cli("check", tiny.write_job(tmp_path, job)).stderr
    assert "'late.' (1) and 'late' (2) differ only by a full stop" in warnings
    assert "'nobus' beside 'no bus'" in warnings
    assert "'15'" not in warnings


def test_conflicts_are_of_what_is_taught_and_each_file_has_its_count(tmp_path):
    def row(text, label, number, start=0):
        span = {"id": number, "start": start, "end": start + 3, "label": "verb"}
        return {"text": text, "label": label, "spans": [span]}

    files = {
        "a": [row("fly eat", "air", 1), row("eat", "food", 2), row("eat", "air", 3)],
        "b": [row("fly eat", "plane", 4), row("eat", "junk", 5), row("fly eat", "food", 6, 4)],
        "dev": [row("eat", "food", 7)],
    }
    a, b, dev = (str(tiny.write_rows(tmp_path / f"{n}.jsonl", of)) for n, of in files.items())
    heads = {
        "h": {"type": "classify", "rename": {"plane": "air", "junk": None}},
        "s": {"type": "tag", "label": "spans"},
    }
    job = tiny.job(tmp_path) | {"tasks": {"t": {"train": [a, b], "dev": dev, "heads": heads}}}
    found = json.loads(tiny.cli("check", tiny.write_job(tmp_path, job), "--json").stdout)
    conflicts = {
        name: [(one["file"], one["line"]) for one in head["conflicts"]]
        for name, head in found["tasks"]["t"]["heads"].items()
    }
    assert conflicts == {"h": [(a, 3), (b, 3)], "s": [(b, 3)]}
    against = [w.split(": ")[::2] for w in found["warnings"] if ", against " in w]
    assert against == [
        [dev, f"1 (first at line 1, against 2 of {a})"],
        [a, "1 (first at line 3, against 2)"],
        *[[b, f"1 (first at line 3, against 1 of {a})"]] * 2,
    ]

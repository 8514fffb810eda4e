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
            "reader": {"max_length": 6},
            "heads": {"h": "classify"},
        }
    }
    path = tiny.write_job(tmp_path, job)
    found = json.loads(tiny.cli("check", path, "--json").stdout)
    assert found["tasks"]["t"] == {
        "rows": {"train": 4, "dev": 2},
        "updates": 6,
        "passes": 3,
        "lengths": {"median": 5, "p95": 9, "longest": 9, "max_length": 6, "over_max_length": 1},
        "unknown_token_rate": pytest.approx(1 / 12),
        "heads": {"h": {"labelled": 4, "labels": {"x": 3, "y": 1}, "conflicting_duplicates": 1}},
        "overlap": {"dev": 1},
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
